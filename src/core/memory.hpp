#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "core/sizes.hpp"

namespace recurra {

// Uninitialised host memory, fit for a workspace.
class Memory {
 public:
  explicit Memory(Index bytes) {
    // On small pages, weights near the size of a cache crowd some of its sets and leave others empty.
    const bool huge = bytes >= kHugePage / 4;
    const Index alignment = huge ? kHugePage : kAlignment;
    const Index size = round_up(std::max<Index>(bytes, 1), alignment);
    data_.reset(std::aligned_alloc(alignment, size));
    if (data_ == nullptr) {
      throw std::bad_alloc();
    }
    if (huge) {
      madvise(data_.get(), size, MADV_HUGEPAGE);
    }
  }

  [[nodiscard]] void* data() const { return data_.get(); }

 private:
  static constexpr Index kHugePage = Index{1} << 21;

  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> data_;
};

}  // namespace recurra

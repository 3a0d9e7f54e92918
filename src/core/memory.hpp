#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <optional>

#include "core/sizes.hpp"

namespace recurra {

constexpr Index kHugePage = Index{1} << 21;

// Large allocations come fresh from the system, and on small pages their first use is mostly page faults.
inline void advise_huge_pages(void* memory, Index bytes) {
  const auto skipped = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(memory) % kHugePage);
  if (bytes - skipped >= kHugePage) {
    madvise(advance(memory, skipped), (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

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
    advise_huge_pages(data_.get(), size);
  }

  [[nodiscard]] void* data() const { return data_.get(); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> data_;
};

// A workspace for one call on the CPU. Its thread keeps it for the next, unless it is very large: malloc would often
// give the pages back to the system, and faulting them in again can take longer than the call.
class KeptMemory {
 public:
  explicit KeptMemory(Index bytes) {
    constexpr Index kMostKept = Index{128} << 20;
    thread_local std::optional<Memory> kept;
    thread_local Index kept_bytes = 0;
    if (bytes > kMostKept) {
      data_ = own_.emplace(bytes).data();
      return;
    }
    if (!kept || bytes > kept_bytes) {
      kept.emplace(bytes);
      kept_bytes = bytes;
    }
    data_ = kept->data();
  }

  [[nodiscard]] void* data() const { return data_; }

 private:
  std::optional<Memory> own_;
  void* data_;
};

}  // namespace recurra

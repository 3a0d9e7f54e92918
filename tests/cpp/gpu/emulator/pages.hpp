#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

namespace recurra::gpu::emulator {

// Memory that takes no room until it is touched. With `guarded`, any access just past its end is a segmentation fault.
class Pages {
 public:
  explicit Pages(std::size_t bytes, bool guarded = false)
      : usable_((bytes + kPage - 1) / kPage * kPage), mapped_(usable_ + (guarded ? kGuard : 0)) {
    void* memory = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    start_ = static_cast<std::byte*>(memory);
    if (guarded && mprotect(end(), kGuard, PROT_NONE) != 0) throw std::bad_alloc();
  }
  ~Pages() { munmap(start_, mapped_); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  [[nodiscard]] std::byte* end() const { return start_ + usable_; }

 private:
  static constexpr std::size_t kPage = 64 << 10;  // the largest of any system
  static constexpr std::size_t kGuard = 4 * kPage;

  std::size_t usable_;
  std::size_t mapped_;
  std::byte* start_ = nullptr;
};

}  // namespace recurra::gpu::emulator

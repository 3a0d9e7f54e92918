#pragma once

#include "backends/cpu/kernels.hpp"

namespace recurra::cpu {

// Hands out buffers from a piece of scratch. With a null base it only measures.
class Region {
 public:
  explicit Region(void* base) : base_(base) {}

  // Rows start on cache lines, and never a multiple of 512 bytes apart, which would crowd them into a few cache sets.
  template <class T>
  Rows<T> rows(Index count, Index width) {
    Index bytes = round_up(width * Index{sizeof(T)}, kAlignment);
    bytes += bytes > 0 && bytes % 512 == 0 ? kAlignment : 0;
    return {static_cast<T*>(advance(base_, arena_.take(count * bytes))), bytes / Index{sizeof(T)}};
  }

  [[nodiscard]] Index size() const { return arena_.size(); }

 private:
  void* base_;
  Arena arena_;
};

// Room in scratch for several of Buffers, whose constructor takes a Region and a description.
template <class Buffers, class Description>
class Several {
 public:
  Several(Arena& arena, Index count, const Description& description) : description_(description) {
    Region measure(nullptr);
    [[maybe_unused]] const Buffers unplaced(measure, description);
    bytes_ = measure.size();
    offset_ = arena.take(count * bytes_);
  }

  [[nodiscard]] Buffers at(void* scratch, Index index) const {
    Region region(advance(scratch, offset_ + index * bytes_));
    return Buffers(region, description_);
  }

 private:
  const Description& description_;
  Index bytes_ = 0;
  Index offset_ = 0;
};

}  // namespace recurra::cpu

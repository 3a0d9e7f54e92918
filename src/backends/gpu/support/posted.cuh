#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

// A packet in global memory says by itself whether it has arrived: by the lowest bit of its second half, or where 16
// bytes are not written as one, of each of its halves. That bit flips at every turn, and the ring starts as zeros.
template <bool kWhole, class Packet = Words4>
struct Posted {
  using Word = Either<true, unsigned long long, Packet>;

  RECURRA_INLINE static void write(Packet* to, Packet value, unsigned tag) {
    if constexpr (kWhole) {
      value.z = (value.z & ~1U) | tag;
      post(to, value);
    } else {
      post(&place_as<Word>(to), Word{value.y} << 32 | (value.x & ~1U) | tag);
      post(&place_as<Word>(to) + 1, Word{value.w} << 32 | (value.z & ~1U) | tag);
    }
  }

  // Those that are not wanted have no place, and are zeros.
  template <int kCount>
  RECURRA_INLINE static void read(Packet (&values)[kCount], const Packet* const (&places)[kCount], unsigned tag) {
    RECURRA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const unsigned mark = places[i] != nullptr ? tag ^ 1 : tag;
      values[i] = {kWhole ? 0 : mark, 0, mark, 0};
    }
    poll_until([&] {
      RECURRA_UNROLL
      for (int i = 0; i < kCount; ++i) peek_missing(values[i], places[i], tag);
      bool arrived = true;
      RECURRA_UNROLL
      for (int i = 0; i < kCount; ++i) arrived &= !is_missing(values[i], tag);
      return arrived;
    });
    RECURRA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i].z &= ~1U;
      if (!kWhole) values[i].x &= ~1U;
    }
  }

 private:
  RECURRA_INLINE static bool is_missing(const Packet& value, unsigned tag) {
    return (((kWhole ? 0 : value.x ^ tag) | (value.z ^ tag)) & 1) != 0;
  }
  RECURRA_INLINE static void peek_missing(Packet& value, const Packet* from, unsigned tag) {
    if constexpr (kWhole) {
      peek_if(is_missing(value, tag), value, from);
    } else if (is_missing(value, tag)) {
      const Word low = peek(&place_as<const Word>(from));
      const Word high = peek(&place_as<const Word>(from) + 1);
      value = {static_cast<unsigned>(low), static_cast<unsigned>(low >> 32), static_cast<unsigned>(high),
               static_cast<unsigned>(high >> 32)};
    }
  }
};

}  // namespace recurra::gpu

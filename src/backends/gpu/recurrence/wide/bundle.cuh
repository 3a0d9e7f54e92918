// Neighbouring values of a tensor, which move as one and stay packed in registers.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu::wide {

template <class T, int kCount>
struct Bundle {
  static constexpr int kBytes = kCount * sizeof(T);
  static constexpr int kWords = (kBytes + 3) / 4;

  alignas(4 * kWords) unsigned words[kWords];

  // `value_of` gives the float of each index.
  template <class ValueOf>
  RECURRA_INLINE static Bundle of(ValueOf value_of) {
    Bundle made;
    RECURRA_UNROLL
    for (int i = 0; i < kWords; ++i) {
      if constexpr (sizeof(T) == 4) {
        made.words[i] = bits_of(value_of(i));
      } else {
        made.words[i] = round_pair(T{}, value_of(2 * i), kCount > 1 ? value_of(2 * i + 1) : 0);
      }
    }
    return made;
  }

  RECURRA_INLINE float operator[](int index) const { return widen(stored(index)); }

  // The first two want the alignment of the whole, and the others that of one value.
  RECURRA_INLINE static Bundle at(const T* from) {
    return kCount == 1 ? anywhere(from) : *reinterpret_cast<const Bundle*>(from);
  }
  RECURRA_INLINE void put(T* to) const {
    if constexpr (kCount == 1) return put_anywhere(to);
    *reinterpret_cast<Bundle*>(to) = *this;
  }
  RECURRA_INLINE static Bundle anywhere(const T* from) {
    Bundle made = {};
    RECURRA_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if constexpr (sizeof(T) == 4) {
        made.words[i] = bits_of(from[i]);
      } else {
        made.words[i / 2] |= static_cast<unsigned>(from[i].bits) << i % 2 * 16;
      }
    }
    return made;
  }
  RECURRA_INLINE void put_anywhere(T* to) const {
    RECURRA_UNROLL
    for (int i = 0; i < kCount; ++i) to[i] = stored(i);
  }

 private:
  [[nodiscard]] RECURRA_INLINE T stored(int index) const {
    if constexpr (sizeof(T) == 4) {
      return float_of(words[index]);
    } else {
      return {static_cast<unsigned short>(words[index / 2] >> index % 2 * 16)};
    }
  }
};

}  // namespace recurra::gpu::wide

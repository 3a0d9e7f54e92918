// How the blocks of a portable grid exchange values: through a ring of two sets of 64-bit words in global memory.
//
// A word is a float32 and the number of its turn, or a float64 whose lowest bit flips each time the ring comes round.
// So it says by itself whether it has arrived, whatever the value is, and no fence is needed. The ring starts as zeros.
// Two sets are enough, because no block writes to a set again before it has received something that every reader of
// that set sent after reading it.
#pragma once

#include "backends/gpu/support/int_math.hpp"
#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

template <class V, int kSetWords>
class WordRing {
  using Word = unsigned long long;
  static constexpr bool kNarrow = sizeof(V) == 4;
  static constexpr Word kTag = kNarrow ? ~Word{0} << 32 : 1;

 public:
  // `memory` holds a ring for each team of the launch.
  RECURRA_INLINE WordRing(void* memory, unsigned team)
      : words_(static_cast<Word*>(memory) + static_cast<long long>(team) * 2 * kSetWords) {}

  RECURRA_INLINE void send(unsigned turn, int place, V value) const {
    post(set_of(turn) + place, tag_of(turn) | (bits_of(value) & ~kTag));
  }

  // Calls use(place, value) in order, for the places from `first` to `end` that lie kStride apart.
  template <int kStride, class Use>
  RECURRA_INLINE void receive(unsigned turn, int first, int end, Use use) const {
    constexpr int at_once = least(kWordsInFlight, ceil_div(kSetWords, kStride));
    RECURRA_NO_UNROLL
    for (; first < end; first += at_once * kStride) {
      Word words[at_once];
      poll_until([&] {
        bool arrived = true;
        RECURRA_UNROLL
        for (int i = 0; i < at_once; ++i) {
          words[i] = peek(set_of(turn) + (first + i * kStride < end ? first + i * kStride : first));
        }
        RECURRA_UNROLL
        for (int i = 0; i < at_once; ++i) arrived &= (words[i] & kTag) == tag_of(turn);
        return arrived;
      });
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * kStride < end) use(first + i * kStride, value_of(words[i]));
      }
    }
  }

 private:
  RECURRA_INLINE static Word tag_of(unsigned turn) { return kNarrow ? Word{turn + 1} << 32 : ~turn / 2 % 2; }
  RECURRA_INLINE static V value_of(Word word) {
    return kNarrow ? float_of(static_cast<unsigned>(word)) : static_cast<V>(double_of(word & ~kTag));
  }
  [[nodiscard]] RECURRA_INLINE Word* set_of(unsigned turn) const { return words_ + turn % 2 * kSetWords; }

  Word* words_;
};

}  // namespace recurra::gpu

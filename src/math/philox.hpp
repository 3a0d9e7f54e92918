// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the dropout mask made from it. This file includes nothing.
#pragma once

namespace recurra::math {

struct PhiloxBlock {
  unsigned word[4];  // NOLINT(*-avoid-c-arrays): no library is included
};

constexpr PhiloxBlock philox(PhiloxBlock counter, unsigned long long key) {
  auto key_low = static_cast<unsigned>(key);
  auto key_high = static_cast<unsigned>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const unsigned long long even = 0xD2511F53ULL * counter.word[0];
    const unsigned long long odd = 0xCD9E8D57ULL * counter.word[2];
    counter = {{static_cast<unsigned>(odd >> 32) ^ counter.word[1] ^ key_low, static_cast<unsigned>(odd),
                static_cast<unsigned>(even >> 32) ^ counter.word[3] ^ key_high, static_cast<unsigned>(even)}};
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return counter;
}

// A pure function of (key, layer, element), the same on every device.
struct DropoutMask {
  unsigned long long threshold;  // an element is kept if its word is at least this
  double scale;                  // of kept elements

  static constexpr DropoutMask of(double probability) {
    return {static_cast<unsigned long long>(probability * 4294967296.0), probability < 1 ? 1 / (1 - probability) : 0};
  }

  // The words of elements 4 * quad to 4 * quad + 3.
  static constexpr PhiloxBlock words(unsigned long long key, unsigned layer, unsigned long long quad) {
    return philox({{static_cast<unsigned>(quad), static_cast<unsigned>(quad >> 32), layer, 0}}, key);
  }

  [[nodiscard]] constexpr bool keeps(unsigned word) const { return word >= threshold; }
};

}  // namespace recurra::math

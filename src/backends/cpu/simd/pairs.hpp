#pragma once

#include "backends/cpu/simd/avx512.hpp"
#include "backends/cpu/simd/product.hpp"

namespace recurra::cpu::simd {

// The operands of AVX-512 BF16 and of AMX, in which a 32-bit word is two successive bfloat16 terms. The depth is padded
// with zeros to 16 words, which is a tile's.
template <class S>
class Pairs {
  using Vector = typename S::Vector;
  using Code = std::uint16_t;
  static constexpr Index lanes = S::lanes;

 public:
  static constexpr Multiplier<float> multiplier(double speed, ProductKernel<float> multiply,
                                                ProductKernel<float> multiply_row) {
    return {Precision::bfloat16, 2, speed, &prepare, multiply, multiply_row, &transpose, &pack<Code>, &pack<float>};
  }

  static void prepare(Rows<const float> from, Index rows, Index depth, Rows<float> to) {
    for (Index row = 0; row < rows; ++row) {
      for (Index i = 0; i < depth; i += 2 * lanes) {
        const Vector second = i + lanes < depth ? S::load(from[row] + i + lanes, depth - i - lanes) : Vector{};
        S::store(as_words(rounded(S::load(from[row] + i, depth - i), second)), to[row] + i / 2);
      }
    }
  }

 private:
  [[gnu::always_inline]] static Vector as_words(__m512i codes) { return __builtin_bit_cast(Vector, codes); }
  [[gnu::always_inline]] static __m512i rounded(Vector first, Vector second) {
    return __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(second, first));
  }
  [[gnu::always_inline]] static __m512i load(const Code* from, Index count) {
    return _mm512_maskz_loadu_epi16(count < 2 * lanes ? (1U << count) - 1 : ~0U, from);
  }

  static void transpose(const Block& from, Rows<float> to) {
    const Rows<const Code> source = {static_cast<const Code*>(from.data), from.stride};
    for (Index i = 0; i < from.width; i += 2 * lanes) {
      typename S::Square square;
#pragma GCC unroll 16
      for (int row = 0; row < lanes; ++row) {
        square[row] = row < from.rows ? as_words(load(source[row] + i, from.width - i)) : Vector{};
      }
      S::transpose(square);
#pragma GCC unroll 16
      for (int word = 0; word < lanes; ++word) {
        S::store(square[word], to[i / 2 + word]);
      }
    }
  }

  // Of `count` elements of two rows, either of which may be null for zeros.
  template <class Element>
  [[gnu::always_inline]] static Vector paired(const Element* even, const Element* odd, Index count) {
    if constexpr (std::is_same_v<Element, float>) {
      const auto part = [count](const float* row) __attribute__((always_inline)) {
        return row == nullptr ? Vector{} : S::load(row, count);
      };
      const __m512i by_turns = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,  //
                                                23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
      return as_words(_mm512_maskz_permutexvar_epi16(~0U, by_turns, rounded(part(even), part(odd))));
    } else {
      const auto part = [count](const Code* row) __attribute__((always_inline)) {
        const auto mask = static_cast<__mmask16>(count < lanes ? (1U << count) - 1 : ~0U);
        const __m256i codes = row == nullptr ? __m256i{} : _mm256_maskz_loadu_epi16(mask, row);
        return __builtin_bit_cast(typename S::Bits, _mm512_maskz_cvtepu16_epi32(0xFFFF, codes));
      };
      return S::from_bits(part(even) | part(odd) << 16);
    }
  }

  template <class Element>
  static void pack(const Block& from, Rows<float> columns) {
    constexpr Index band = 8;  // as for Real
    const Rows<const Element> source = {static_cast<const Element*>(from.data), from.stride};
    const Index padded = (from.rows + 2 * lanes - 1) / (2 * lanes) * (2 * lanes);
    for (Index first = 0; first < padded; first += band) {
      for (Index i = 0; i < from.width; i += lanes) {
#pragma GCC unroll 4
        for (Index k = first; k < first + band; k += 2) {
          S::store(paired(k < from.rows ? source[k] + i : nullptr, k + 1 < from.rows ? source[k + 1] + i : nullptr,
                          from.width - i),
                   columns[i / lanes] + k / 2 * lanes);
        }
      }
    }
  }
};

}  // namespace recurra::cpu::simd

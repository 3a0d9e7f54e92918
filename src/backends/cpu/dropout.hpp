#pragma once

#include <array>

#include "backends/cpu/tensor.hpp"
#include "backends/cpu/threads.hpp"
#include "math/philox.hpp"

namespace recurra::cpu {

template <class Real>
void apply_dropout(const Problem& problem, const Format<Real>& format, std::uint64_t key, Index layer, const void* in,
                   void* out) {
  constexpr Index kPiece = 256;
  constexpr Index kWorthThreads = 1 << 13;
  const auto mask = math::DropoutMask::of(problem.dropout);
  const auto scale = static_cast<Real>(mask.scale);
  const Range elements = {0, problem.rows * problem.output_width()};

  run_on_threads(elements.size() < kWorthThreads ? 1 : problem.threads, [&](Thread thread) {
    alignas(kAlignment) std::array<Real, kPiece> values{};
    std::array<math::PhiloxBlock, kPiece / 4> words{};
    elements.part(thread.index, thread.count, kPiece).for_each_piece(kPiece, [&](Range piece) {
      format.load(advance(in, piece.first * format.bytes), piece.size(), values.data());
      for (Index quad = 0; quad < kPiece / 4; ++quad) {
        words[quad] = math::DropoutMask::words(key, static_cast<unsigned>(layer), piece.first / 4 + quad);
      }
      for (Index i = 0; i < kPiece; ++i) {
        // A product, since a branch here would be mispredicted at random.
        values[i] *= scale * static_cast<Real>(mask.keeps(words[i / 4].word[i % 4]));
      }
      format.store(values.data(), piece.size(), advance(out, piece.first * format.bytes));
    });
  });
}

}  // namespace recurra::cpu

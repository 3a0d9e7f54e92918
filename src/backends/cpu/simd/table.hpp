#pragma once

#include "backends/cpu/simd/edges.hpp"
#include "backends/cpu/simd/formats.hpp"
#include "backends/cpu/simd/peaks.hpp"
#include "backends/cpu/simd/product.hpp"
#include "backends/cpu/simd/steps.hpp"
#include "backends/cpu/simd/variant_steps.hpp"

namespace recurra::cpu::simd {

template <class S>
Format<typename S::Real> format_of(DataType type) {
  if constexpr (std::is_same_v<typename S::Real, float>) {
    if (type == DataType::float16) {
      return Edges<S, SixteenBits<S, Float16<S>>>::format();
    }
    if (type == DataType::bfloat16) {
      return Edges<S, SixteenBits<S, Bfloat16<S>>>::format();
    }
  }
  return Edges<S, Native<S>>::format();
}

template <class S>
Kernels<typename S::Real> kernels_of(CellKind cell, DataType type) {
  return visit_cell(cell, [type]<class Cell>(Cell) {
    return Kernels<typename S::Real>{.lanes = S::lanes,
                                     .stored = format_of<S>(type),
                                     .native = Edges<S, Native<S>>::format(),
                                     .multiply = &PackedProduct<S>::multiply,
                                     .forward = &Steps<S, Cell>::forward,
                                     .candidate = nullptr,
                                     .backward = &Steps<S, Cell>::backward,
                                     .add_rows = &add_rows<S>};
  });
}

template <class Isa>
constexpr InstructionSet instruction_set(const char* name) {
  using Single = Simd<Isa, float>;
  return {name,
          &kernels_of<Single>,
          &kernels_of<Simd<Isa, double>>,
          &VariantSteps<Single>::of,
          &multiply_adds<Single>,
          &read<Single>};
}

}  // namespace recurra::cpu::simd

#pragma once

#include "backends/cpu/simd/arithmetic.hpp"
#include "backends/cpu/simd/edges.hpp"
#include "backends/cpu/simd/formats.hpp"
#include "backends/cpu/simd/onnx_steps.hpp"
#include "backends/cpu/simd/peaks.hpp"
#include "backends/cpu/simd/product.hpp"
#include "backends/cpu/simd/solo.hpp"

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

template <class S, class Cell>
Kernels<typename S::Real> kernels_for(const Format<typename S::Real>& stored) {
  constexpr auto native = Edges<S, Native<S>>::format();
  auto plain = PackedProduct<S>::multiplier(1);
  plain.multiply_row = &PackedProduct<S>::multiply_row;
  plain.transpose = stored.transpose;
  plain.pack = stored.pack;
  plain.pack_native = native.pack;
  CellKernel<typename S::Real> rough_forward = nullptr;
  if constexpr (std::is_same_v<typename S::Real, float>) {
    rough_forward = &Steps<S, Cell, RoughActivations<S>>::forward;
  }
  return {.lanes = S::lanes,
          .stored = stored,
          .native = native,
          .plain = plain,
          .paired = {},
          .forward = &Steps<S, Cell>::forward,
          .rough_forward = rough_forward,
          .solo = &Solo<S, Cell>::run,
          .backward = &Steps<S, Cell>::backward,
          .add_rows = &add_rows<S>,
          .arithmetic = &ProgramArithmetic<S>::table};
}

template <class S>
Kernels<typename S::Real> kernels_of(CellKind cell, DataType type) {
  return visit_cell(cell, [type]<class Cell>(Cell) { return kernels_for<S, Cell>(format_of<S>(type)); });
}

template <class Isa>
constexpr InstructionSet instruction_set(const char* name, const Multipliers* multipliers = nullptr) {
  using Single = Simd<Isa, float>;
  return {name,
          &kernels_of<Single>,
          &kernels_of<Simd<Isa, double>>,
          &OnnxSteps<Single>::of,
          multipliers,
          &multiply_adds<Single>,
          &read<Single>};
}

}  // namespace recurra::cpu::simd

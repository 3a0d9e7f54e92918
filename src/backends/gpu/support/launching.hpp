// Small helpers of the host code that launches kernels and GEMMs.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/gpu/jit/kernel_cache.hpp"
#include "backends/gpu/support/arguments.hpp"
#include "backends/gpu/support/float32_gemm.hpp"

namespace recurra::gpu {

inline const Kernel& load_kernel(Runtime& runtime, const KernelSource& source) {
  return *load_kernels(runtime, {&source, 1}).front();
}

// For a kernel that loops over its items.
inline LaunchShape elementwise_shape(Index items, int planes = 1) {
  constexpr Index most_blocks = 1 << 14;
  return {.blocks = static_cast<unsigned>(std::clamp<Index>(divide_up(items, kElementwiseThreads), 1, most_blocks)),
          .planes = static_cast<unsigned>(planes),
          .threads = kElementwiseThreads};
}

inline DataType accumulator_of(DataType type) { return type == DataType::float64 ? type : DataType::float32; }

// Whether a GEMM's operands are so coarse that the length of its sums does not show in its error.
inline bool has_coarse_operands(const Problem& problem, const DeviceProperties& device) {
  return size_of(problem.type) == 2 || (problem.type == DataType::float32 && problem.tf32 && device.tf32);
}

// A matrix for each plane, within a reserve or a workspace.
class Region {
 public:
  Region() = default;
  // The library's fastest GEMMs want rows that start on 16 bytes, which is what `padded` gives them.
  Region(Arena& arena, int planes, Index rows, Index columns, DataType type, bool padded = true)
      : stride_(padded ? round_up(columns, 16 / size_of(type)) : columns), element_(size_of(type)), rows_(rows) {
    for (int plane = 0; plane < planes; ++plane) add_plane(arena);
  }

  // The planes take turns within each row, so that a row stands alone.
  static Region side_by_side(Arena& arena, int planes, Index rows, Index columns, DataType type) {
    const Index width = round_up(columns, 16 / size_of(type));
    Region region(arena, 1, rows, planes * width, type);
    for (; region.planes_ < planes; ++region.planes_)
      region.offsets_.at(region.planes_) = region.offsets_[0] + region.planes_ * width * region.element_;
    return region;
  }

  void add_plane(Arena& arena) { offsets_.at(planes_++) = arena.take(rows_ * stride_ * element_); }

  [[nodiscard]] Index stride() const { return stride_; }
  [[nodiscard]] void* at(const void* base, int plane, Index column = 0) const {
    return const_cast<void*>(advance(base, offsets_.at(plane) + column * element_));
  }
  // Null for the planes that it lacks.
  [[nodiscard]] Rows rows(const void* base) const {
    Rows all = {{}, narrow<int>(stride_ * element_, "the size of a row")};
    for (int plane = 0; plane < planes_; ++plane) all.data[plane] = at(base, plane);
    return all;
  }

 private:
  std::array<Index, kMostPlanes> offsets_{};
  Index stride_ = 0;
  Index element_ = 0;
  Index rows_ = 0;
  int planes_ = 0;
};

// The library's GEMMs of one pass, which run one after another and so share a workspace.
class Gemms {
 public:
  Gemms(Runtime& runtime, const Problem& problem, Pass pass, bool exact = false)
      : runtime_(runtime),
        pass_(pass),
        type_(problem.type),
        tf32_(problem.tf32 && runtime.properties().tf32 && !exact) {}

  // Null if a size is zero. With `wide`, the result has the accumulators' type.
  std::shared_ptr<const Gemm> plan(GemmShape shape, bool wide = false) {
    if (shape.m == 0 || shape.n == 0 || shape.k == 0) return nullptr;
    shape.operand = type_;
    shape.result = wide ? accumulator_of(type_) : type_;
    shape.tf32 = tf32_ && type_ == DataType::float32;
    shape.of_gradients = pass_ == Pass::backward;
    auto gemm =
        suits_float32_gemm(shape, runtime_.properties()) ? plan_float32_gemm(runtime_, shape) : runtime_.plan(shape);
    workspace_bytes_ = std::max(workspace_bytes_, gemm->workspace_bytes());
    return gemm;
  }

  [[nodiscard]] Index workspace_bytes() const { return workspace_bytes_; }

 private:
  Runtime& runtime_;
  Pass pass_;
  DataType type_;
  bool tf32_;
  Index workspace_bytes_ = 0;
};

// Where a row's size is a multiple of 16 bytes, all its planes then do.
template <class... Some>
bool start_on_16_bytes(const Some*... tensors) {
  return ((reinterpret_cast<std::uintptr_t>(tensors) % 16 == 0) && ...);
}

inline MatrixLayout as_stored(Index stride) { return {.stride = stride, .transposed = false}; }
inline MatrixLayout transposed(Index stride) { return {.stride = stride, .transposed = true}; }

}  // namespace recurra::gpu

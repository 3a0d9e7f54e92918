#include "backends/gpu/support/float32_gemm.hpp"

#include "backends/gpu/support/launching.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {
namespace {

// NOLINTNEXTLINE(*-widening-of-multiplication-result): the first factors are small
constexpr int kSharedBytes = kGemmStages * 2 * kGemmTileFloats * sizeof(float);

Index tiles_of(const GemmShape& shape) { return divide_up(shape.m, kGemmSide) * divide_up(shape.n, kGemmSide); }

class Float32Gemm final : public Gemm {
 public:
  Float32Gemm(Runtime& runtime, const GemmShape& shape)
      : shape_(shape),
        kernel_(load_kernel(runtime, float32_gemm_source(shape.a.transposed, shape.b.transposed))),
        library_(runtime.plan(shape)) {
    if (kernel_.resident({.threads = kGemmThreads, .shared_bytes = kSharedBytes}) == 0)
      fail(ErrorKind::device, "the device refuses the float32 GEMM");
  }

  [[nodiscard]] Index workspace_bytes() const override { return library_->workspace_bytes(); }

  void run(const void* a, const void* b, void* c, bool accumulate, void* workspace, void* stream) const override {
    if (!start_on_16_bytes(a, b, c)) return library_->run(a, b, c, accumulate, workspace, stream);
    const auto count = [](Index value) { return static_cast<int>(value); };
    const GemmArguments arguments = {static_cast<const float*>(a),
                                     static_cast<const float*>(b),
                                     static_cast<float*>(c),
                                     shape_.repeats.a,
                                     shape_.repeats.b,
                                     shape_.repeats.c,
                                     count(shape_.a.stride),
                                     count(shape_.b.stride),
                                     count(shape_.c_stride),
                                     count(shape_.m),
                                     count(shape_.n),
                                     count(shape_.k),
                                     accumulate};
    kernel_.launch({.blocks = static_cast<unsigned>(tiles_of(shape_)),
                    .planes = static_cast<unsigned>(shape_.repeats.count),
                    .threads = kGemmThreads,
                    .shared_bytes = kSharedBytes},
                   &arguments, stream);
  }

 private:
  GemmShape shape_;
  const Kernel& kernel_;
  std::shared_ptr<const Gemm> library_;
};

}  // namespace

// A multiplication costs six of the tensor cores' 16-bit ones, of which mma.sync reaches about 2500 a cycle at most.
// Splitting the operands adds half as much time again.
double float32_gemm_rate(const DeviceProperties& device) {
  const double rate = std::min(0.9 * device.tensor_rate, 2500.0) / 9;
  return device.capability >= 80 && device.shared_bytes >= kSharedBytes && rate > 2 * device.float_rate ? rate : 0;
}

bool suits_float32_gemm(const GemmShape& shape, const DeviceProperties& device) {
  constexpr Index largest = Index{1} << 30;
  const Repeats& repeats = shape.repeats;
  const Index along_rows =
      (shape.a.transposed ? shape.m : shape.k) | (shape.b.transposed ? shape.k : shape.n) | shape.n;
  const Index strides = shape.a.stride | shape.b.stride | shape.c_stride | repeats.a | repeats.b | repeats.c;
  if (shape.operand != DataType::float32 || shape.tf32 || (along_rows | strides) % 4 != 0 ||
      std::max({shape.m, shape.n, shape.k, shape.a.stride, shape.b.stride, shape.c_stride, tiles_of(shape)}) >
          largest) {
    return false;
  }
  // Tiles run in whole waves, and each spends the time of about 48 of the depth on starting and ending.
  const Index waves = divide_up(tiles_of(shape) * repeats.count, device.multiprocessors);
  const double done = 1.0 * waves * device.multiprocessors * kGemmSide * kGemmSide * static_cast<double>(shape.k + 48);
  const double needed = 1.0 * repeats.count * shape.m * shape.n * static_cast<double>(shape.k);
  return float32_gemm_rate(device) * needed / done > 0.72 * 2 * device.float_rate;
}

KernelSource float32_gemm_source(bool a_transposed, bool b_transposed) {
  return source("support/float32_gemm", "float32_gemm", text("Float32Gemm<", a_transposed, ", ", b_transposed, ">"));
}

std::shared_ptr<const Gemm> plan_float32_gemm(Runtime& runtime, const GemmShape& shape) {
  try {
    return std::make_shared<Float32Gemm>(runtime, shape);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device) throw;
    return runtime.plan(shape);
  }
}

}  // namespace recurra::gpu

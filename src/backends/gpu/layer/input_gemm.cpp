#include "backends/gpu/layer/input_gemm.hpp"

#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {
namespace {

// Groups of warps take TF32 operands only with the depth along their rows. The library is slower for weights that lie
// the other way, which repays a copy once the GEMM is many times as long as a launch.
bool repays_transposing(const Problem& problem, const DeviceProperties& device, Index rows, Index width, Index depth) {
  constexpr double least_cycles = 32000;
  const double operations = 2.0 * static_cast<double>(rows) * static_cast<double>(width * depth);
  return device.multiplies_in_groups && problem.type == DataType::float32 && has_coarse_operands(problem, device) &&
         width > AlignedCopy::kNarrow && operations > least_cycles * device.multiprocessors * device.tensor_rate / 2;
}

}  // namespace

InputGemm::InputGemm(Runtime& runtime, const Problem& problem, Pass pass, Index rows, Index input_width,
                     Index gate_stride, bool gates_adjoin)
    : runtime_(runtime),
      aligned_(runtime, problem, pass, rows, input_width),
      rows_(rows),
      chunk_rows_(divide_up(rows, aligned_.chunks())),
      input_width_(input_width),
      gate_width_(counts_of(problem.cell).gates * problem.hidden),
      element_(size_of(problem.type)),
      gate_pitch_(gate_stride * element_) {
  const Index width = aligned_.width();
  // Raw features are few, and lose the most to rounding. A GEMM that narrow is bound by memory in float32 too.
  Gemms gemms(runtime, problem, pass, pass == Pass::forward && input_width <= AlignedCopy::kNarrow);
  if (pass == Pass::forward) {
    gemm_ = gemms.plan({chunk_rows_, gate_width_, width, as_stored(width), transposed(width), gate_stride});
  } else {
    // A copy should be small beside the gradients, and fit where the weights' gradients will keep their parts.
    const auto affords = [&](int copies) {
      return rows >= 4 * width && copies * gate_width_ * width * element_ <= 16 << 20;
    };
    if (gates_adjoin && affords(2) && has_coarse_operands(problem, runtime.properties())) directions_ = 2;
    if (directions_ == 2 || aligned_.copies() ||
        (affords(1) && repays_transposing(problem, runtime.properties(), rows, width, gate_width_)))
      transpose_ = &load_kernel(runtime, transpose_source(problem.type));
    const MatrixLayout weights = transpose_ != nullptr ? transposed(transposed_stride()) : as_stored(width);
    gemm_ = gemms.plan({chunk_rows_, width, directions_ * gate_width_, as_stored(gate_stride), weights, width});
  }
  arena_.take(gemms.workspace_bytes());
  if (aligned_.copies() || transpose_ != nullptr) copied_weights_ = arena_.take(transposed_stride() * width * element_);
  if (aligned_.copies()) padded_chunk_ = arena_.take(chunk_rows_ * width * element_);
}

// The GEMM has one shape, so the last chunk may cover some rows again.
template <class Function>
void InputGemm::for_each_chunk(Function function) const {
  for (Index done = 0; done < rows_; done += chunk_rows_) function(std::min(done, rows_ - chunk_rows_), done);
}

void InputGemm::transpose(std::array<const void*, 2> weights, void* copy, void* stream) const {
  const TransposeArguments arguments = {.in = {weights[0], weights[1]},
                                        .out = copy,
                                        .height = static_cast<int>(gate_width_),
                                        .width = static_cast<int>(input_width_),
                                        .out_rows = static_cast<int>(aligned_.width()),
                                        .out_stride = static_cast<int>(transposed_stride())};
  const Index squares = divide_up(gate_width_, kRowThreads) * divide_up(aligned_.width(), kRowThreads);
  transpose_->launch({.blocks = static_cast<unsigned>(squares),
                      .planes = static_cast<unsigned>(directions_),
                      .threads = kElementwiseThreads,
                      .shared_bytes = kRowThreads * (kRowThreads + 1) * static_cast<int>(element_)},
                     &arguments, stream);
}

void InputGemm::make_terms(const void* x, const void* weights, void* terms, void* workspace, void* stream) const {
  if (!gemm_) return runtime_.zero(terms, (rows_ - 1) * gate_pitch_ + gate_width_ * element_, stream);
  if (!aligned_.copies()) return gemm_->run(x, weights, terms, false, workspace, stream);
  void* chunk = advance(workspace, padded_chunk_);
  aligned_.pad(weights, input_width_, advance(workspace, copied_weights_), gate_width_, stream);
  for_each_chunk([&](Index first, Index /*fresh*/) {
    aligned_.pad(advance(x, first * input_width_ * element_), input_width_, chunk, chunk_rows_, stream);
    gemm_->run(chunk, advance(workspace, copied_weights_), advance(terms, first * gate_pitch_), false, workspace,
               stream);
  });
}

void InputGemm::make_dx(const void* dgates, const void* weights, void* dx, bool accumulate, void* workspace,
                        void* stream, const void* second_weights) const {
  if (!gemm_ || dx == nullptr) return;
  if (transpose_ != nullptr) {
    transpose({weights, second_weights}, advance(workspace, copied_weights_), stream);
    weights = advance(workspace, copied_weights_);
  }
  if (!aligned_.copies()) return gemm_->run(dgates, weights, dx, accumulate, workspace, stream);
  void* chunk = advance(workspace, padded_chunk_);
  for_each_chunk([&](Index first, Index fresh) {
    gemm_->run(advance(dgates, first * gate_pitch_), weights, chunk, false, workspace, stream);
    aligned_.unpad(advance(chunk, (fresh - first) * aligned_.width() * element_),
                   advance(dx, fresh * input_width_ * element_), first + chunk_rows_ - fresh, accumulate, stream);
  });
}

}  // namespace recurra::gpu

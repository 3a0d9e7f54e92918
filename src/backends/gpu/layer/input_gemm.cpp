#include "backends/gpu/layer/input_gemm.hpp"

namespace recurra::gpu {

InputGemm::InputGemm(Runtime& runtime, const Problem& problem, Pass pass, Index rows, Index input_width,
                     Index gate_stride)
    : runtime_(runtime),
      aligned_(runtime, problem, rows, input_width),
      rows_(rows),
      chunk_rows_(divide_up(rows, aligned_.chunks())),
      input_width_(input_width),
      gate_width_(counts_of(problem.cell).gates * problem.hidden),
      element_(size_of(problem.type)),
      gate_pitch_(gate_stride * element_) {
  const Index width = aligned_.width();
  // Raw features are few, and lose the most to rounding. A GEMM that narrow is bound by memory in float32 too.
  Gemms gemms(runtime, problem, pass, pass == Pass::forward && input_width <= AlignedCopy::kNarrow);
  gemm_ = pass == Pass::forward
              ? gemms.plan({chunk_rows_, gate_width_, width, as_stored(width), transposed(width), gate_stride})
              : gemms.plan({chunk_rows_, width, gate_width_, as_stored(gate_stride), as_stored(width), width});
  arena_.take(gemms.workspace_bytes());
  if (!aligned_.copies()) return;
  padded_weights_ = arena_.take(gate_width_ * width * element_);
  padded_chunk_ = arena_.take(chunk_rows_ * width * element_);
}

// The GEMM has one shape, so the last chunk may cover some rows again.
template <class Function>
void InputGemm::for_each_chunk(const void* weights, void* workspace, void* stream, Function function) const {
  aligned_.pad(weights, input_width_, advance(workspace, padded_weights_), gate_width_, stream);
  for (Index done = 0; done < rows_; done += chunk_rows_) function(std::min(done, rows_ - chunk_rows_), done);
}

void InputGemm::make_terms(const void* x, const void* weights, void* terms, void* workspace, void* stream) const {
  if (!gemm_) return runtime_.zero(terms, (rows_ - 1) * gate_pitch_ + gate_width_ * element_, stream);
  if (!aligned_.copies()) return gemm_->run(x, weights, terms, false, workspace, stream);
  void* chunk = advance(workspace, padded_chunk_);
  for_each_chunk(weights, workspace, stream, [&](Index first, Index /*fresh*/) {
    aligned_.pad(advance(x, first * input_width_ * element_), input_width_, chunk, chunk_rows_, stream);
    gemm_->run(chunk, advance(workspace, padded_weights_), advance(terms, first * gate_pitch_), false, workspace,
               stream);
  });
}

void InputGemm::make_dx(const void* dgates, const void* weights, void* dx, bool accumulate, void* workspace,
                        void* stream) const {
  if (!gemm_ || dx == nullptr) return;
  if (!aligned_.copies()) return gemm_->run(dgates, weights, dx, accumulate, workspace, stream);
  void* chunk = advance(workspace, padded_chunk_);
  for_each_chunk(weights, workspace, stream, [&](Index first, Index fresh) {
    gemm_->run(advance(dgates, first * gate_pitch_), advance(workspace, padded_weights_), chunk, false, workspace,
               stream);
    aligned_.unpad(advance(chunk, (fresh - first) * aligned_.width() * element_),
                   advance(dx, fresh * input_width_ * element_), first + chunk_rows_ - fresh, accumulate, stream);
  });
}

}  // namespace recurra::gpu

// The GEMM of many rows with a layer's input weights: x to the input terms, or the gates' gradients to dx.
#pragma once

#include "backends/gpu/support/aligned_copy.hpp"

namespace recurra::gpu {

class InputGemm {
 public:
  InputGemm(Runtime& runtime, const Problem& problem, Pass pass, Index rows, Index input_width, Index gate_stride);

  [[nodiscard]] Index workspace_bytes() const { return arena_.size(); }

  // For a forward GEMM, and for a backward one.
  void make_terms(const void* x, const void* weights, void* terms, void* workspace, void* stream) const;
  void make_dx(const void* dgates, const void* weights, void* dx, bool accumulate, void* workspace, void* stream) const;

 private:
  // Calls function(first row of a chunk, first of its rows that no earlier chunk had), with the weights padded.
  template <class Function>
  void for_each_chunk(const void* weights, void* workspace, void* stream, Function function) const;

  const Runtime& runtime_;
  AlignedCopy aligned_;
  Index rows_;
  Index chunk_rows_;
  Index input_width_;
  Index gate_width_;
  Index element_;
  Index gate_pitch_;
  std::shared_ptr<const Gemm> gemm_;  // null for an input of no width
  Arena arena_;                       // the library's workspace, then the copies
  Index padded_weights_ = 0;
  Index padded_chunk_ = 0;
};

}  // namespace recurra::gpu

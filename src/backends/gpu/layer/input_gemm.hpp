// The GEMM of many rows with a layer's input weights: x to the input terms, or the gates' gradients to dx.
#pragma once

#include "backends/gpu/support/aligned_copy.hpp"

namespace recurra::gpu {

class InputGemm {
 public:
  // `gates_adjoin` says that a row of the gradients holds two directions' gates and nothing else.
  InputGemm(Runtime& runtime, const Problem& problem, Pass pass, Index rows, Index input_width, Index gate_stride,
            bool gates_adjoin = false);

  [[nodiscard]] Index workspace_bytes() const { return arena_.size(); }
  // Whose shares of dx one call makes.
  [[nodiscard]] int directions() const { return directions_; }

  // For a forward GEMM, and for a backward one. The last argument is read if directions() is two.
  void make_terms(const void* x, const void* weights, void* terms, void* workspace, void* stream) const;
  void make_dx(const void* dgates, const void* weights, void* dx, bool accumulate, void* workspace, void* stream,
               const void* second_weights = nullptr) const;

 private:
  // Calls function(first row of a chunk, first of its rows that no earlier chunk had).
  template <class Function>
  void for_each_chunk(Function function) const;
  void transpose(std::array<const void*, 2> weights, void* copy, void* stream) const;
  [[nodiscard]] Index transposed_stride() const { return round_up(directions_ * gate_width_, 16 / element_); }

  const Runtime& runtime_;
  AlignedCopy aligned_;
  Index rows_;
  Index chunk_rows_;
  Index input_width_;
  Index gate_width_;
  Index element_;
  Index gate_pitch_;
  int directions_ = 1;
  const Kernel* transpose_ = nullptr;  // if backward multiplies by a transposed copy of the weights
  std::shared_ptr<const Gemm> gemm_;   // null for an input of no width
  Arena arena_;                        // the library's workspace, then the copies
  Index copied_weights_ = 0;
  Index padded_chunk_ = 0;
};

}  // namespace recurra::gpu

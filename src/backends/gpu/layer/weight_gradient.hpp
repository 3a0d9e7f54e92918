// A weight's gradient: the sum, over very many rows, of the outer GEMMs of two matrices' rows.
#pragma once

#include "backends/gpu/layer/sums.hpp"
#include "backends/gpu/support/aligned_copy.hpp"

namespace recurra::gpu {

// The result is too small to occupy a device, and the library splits such GEMMs badly or not at all. So the rows
// are cut into runs, which it multiplies side by side, and a kernel adds their results in order. Short runs also keep
// the tensor cores' truncated sums accurate. That kernel also multiplies any few rows that are left over.
class WeightGradient {
 public:
  struct Term {
    Index rows = 0;
    Index left_stride = 0;
    Index right_stride = 0;
  };
  struct Operands {
    const void* left = nullptr;
    const void* right = nullptr;
  };

  // The result is [height, width]. `extra` is a few more rows, that a call may add. `by_windows` is for add().
  WeightGradient(Runtime& runtime, const Problem& problem, Index height, Index width, Term main, Term extra,
                 bool by_windows = false);

  [[nodiscard]] Index workspace_bytes() const { return arena_.size(); }

  // Does nothing for a null result. Leaves out `extra` if its right side is null.
  void run(Operands main, Operands extra, void* result, Sums& sums) const;

  // The same in several calls, whose sums wait in `parts`.
  [[nodiscard]] Index parts_bytes() const { return runs_ * part_bytes_; }
  void add(Operands main, void* parts, bool is_first, void* workspace, void* stream) const;
  void finish(const void* parts, void* result, void* stream) const;

 private:
  [[nodiscard]] MatrixSum sum_of(const void* parts, void* result) const;

  const Runtime& runtime_;
  AlignedCopy aligned_;  // of the right side
  Term main_;
  Term small_tail_, small_extra_;  // the rows that no GEMM takes
  Index height_;
  Index width_;
  Index element_bytes_;
  Index part_bytes_;
  Index runs_ = 0;
  Index chunk_rows_ = 0;  // of all runs together
  std::shared_ptr<const Gemm> body_, tail_, extra_;
  const Kernel* add_parts_ = nullptr;  // null if the GEMMs go straight into the result
  Arena arena_;                        // the parts, then the rest
  Index padded_chunk_ = 0;
  Index library_workspace_ = 0;
};

}  // namespace recurra::gpu

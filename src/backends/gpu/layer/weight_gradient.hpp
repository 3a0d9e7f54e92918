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

  // Where a second direction's rows lie beside the first's, so that one GEMM may serve both.
  enum class Beside {
    nothing,
    left,  // its left side is the next `height` columns, and its right side is the same
    both,  // its sides are the second half of each row
  };

  // The result is [height, width]. `extra` is a few more rows, that a call may add. `by_windows` is for add().
  WeightGradient(Runtime& runtime, const Problem& problem, Index height, Index width, Term main, Term extra,
                 bool by_windows = false, Beside beside = Beside::nothing);

  [[nodiscard]] Index workspace_bytes() const { return arena_.size(); }
  // How many results one run() makes.
  [[nodiscard]] int directions() const { return beside_ == Beside::nothing ? 1 : 2; }

  // Takes the first direction's operands. A result may be null. Leaves out `extra` if its right side is null.
  void run(Operands main, Operands extra, std::array<void*, 2> results, Sums& sums) const;

  // The same in several calls, whose sums wait in `parts`.
  [[nodiscard]] Index parts_bytes() const { return runs_ * directions() * part_bytes_; }
  void add(Operands main, void* parts, bool is_first, void* workspace, void* stream) const;
  void finish(const void* parts, void* result, void* stream) const;

 private:
  [[nodiscard]] MatrixSum sum_of(const void* parts, void* result) const;
  [[nodiscard]] SmallProduct product_of(const Term& term, Operands operands, Index first_row, int direction) const;

  const Runtime& runtime_;
  AlignedCopy aligned_;  // of the right side
  Term main_;
  Term small_tail_, small_extra_;  // the rows that no GEMM takes
  Index height_;
  Index width_;
  Index element_bytes_;
  Index part_bytes_;
  Beside beside_ = Beside::nothing;  // unless the directions are joined
  Index runs_ = 0;
  Index chunk_rows_ = 0;  // of all runs together
  std::shared_ptr<const Gemm> body_, tail_, extra_;
  const Kernel* add_parts_ = nullptr;  // null if the GEMMs go straight into the result
  Arena arena_;                        // the parts, then the rest
  Index padded_chunk_ = 0;
  Index library_workspace_ = 0;
};

}  // namespace recurra::gpu

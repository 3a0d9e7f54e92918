#pragma once

#include <string>
#include <vector>

#include "backends/cpu/kernels.hpp"

namespace recurra::cpu {

// The instructions that a back end's name allows. A set comes with all its usable extensions, unless a colon lists
// some, as in "avx512:vnni,bf16" or "avx512:none".
class Choice {
 public:
  explicit Choice(const std::string& backend);

  [[nodiscard]] const InstructionSet& set() const { return *set_; }
  // The best for a precision narrower than float32. It may be absent.
  [[nodiscard]] Multiplier<float> multiplier(Precision precision) const;

 private:
  const InstructionSet* set_ = nullptr;
  std::vector<const Extension*> extensions_;
};

}  // namespace recurra::cpu

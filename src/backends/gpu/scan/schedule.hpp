// When each node of a lowered cell is computed, and which must be kept from one phase to another.
#pragma once

#include <set>

#include "backends/gpu/scan/lowering.hpp"

namespace recurra::gpu::scan {

enum class Keeping {
  registers,  // with inputs fetched ahead, and invariants computed once
  memory,     // for a cell that is too wide for that, or whose segments are launched one by one
};

constexpr Phase kBeforeSteps = {-1, 0};

struct Schedule {
  struct Life {
    std::set<Phase> used;  // empty for a node that nothing needs
    Phase made;            // of one that is not `fresh`
    bool fresh = false;    // it is read anew in each phase
    bool kept = false;     // from `made` to its later uses, or for a state from step to step
    bool fetched = false;  // an input, some steps ahead
  };

  Schedule(const Lowered& lowered, Keeping keeping);

  [[nodiscard]] bool computes(int node, Phase phase) const {
    const Life& life = lives[node];
    return life.fresh ? life.used.contains(phase) : !life.used.empty() && life.made == phase;
  }

  // For each of `threads` that share a sequence, counted in numbers and in simple operations.
  struct Load {
    Index kept = 0;       // at any time
    Index registers = 0;  // the most at one time, with inputs and tables
    Index operations = 0;
  };
  [[nodiscard]] Load load(const Lowered& lowered, int threads) const;

  Keeping keeping;
  std::vector<Life> lives;  // by node
  std::vector<Phase> effects;
  std::vector<int> meetings;  // by segment

 private:
  void place_effects(const Lowered& lowered);

  std::vector<int> tables_;  // their widths
};

}  // namespace recurra::gpu::scan

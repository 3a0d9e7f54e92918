// Stands in for the GPU back end, to show how the stack drives one. Its stages are CPU plans of several layers.
#pragma once

#include <set>
#include <vector>

#include "core/sizes.hpp"

namespace recurra::test {

struct Script {
  Index layers_a_stage = 1;
  bool failing = false;  // every stage throws

  std::vector<Index> offers;  // how many layers each planning call was offered
  std::set<void*> streams;
  int entries = 0;
  int exits = 0;
  Index scratch_bytes = 0;  // the most that a stage asked for
  Index reserve_bytes = 0;  // of all stages
};

// Starts afresh. The result governs and records all plans for a GPU until the next call.
Script& script_gpu(Index layers_a_stage);

}  // namespace recurra::test

#pragma once

#include "core/problem.hpp"

namespace recurra::cpu {

// How threads share a layer. A job is one slice of the batch in one direction, and needs nothing from other jobs. A
// crew runs jobs one after another; its members divide the hidden units, and meet at every step.
struct Split {
  int directions = 1;
  int slices = 1;
  int crews = 1;
  int members = 1;
  bool solo = false;  // each job is one sequence: its first member has all the units, and the others run ahead of it

  [[nodiscard]] int jobs() const { return directions * slices; }
  [[nodiscard]] int threads() const { return crews * members; }
};

// The split with the least estimated time, for vectors of `lanes` numbers. It may leave threads idle.
Split choose_split(const Problem& problem, Index layer, Pass pass, Index lanes, bool may_run_solo);

}  // namespace recurra::cpu

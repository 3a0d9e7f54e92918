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

// What a layer's products are like.
struct Arithmetic {
  Index lanes;
  double input_speed, recurrent_speed;  // beside those of plain multiply-adds
  Index weight_bytes;                   // of a recurrent weight, where 4 stands for the problem's Real
};

// The split with the least estimated time. It may leave threads idle.
Split choose_split(const Problem& problem, Index layer, Pass pass, const Arithmetic& arithmetic, bool may_run_solo);

}  // namespace recurra::cpu

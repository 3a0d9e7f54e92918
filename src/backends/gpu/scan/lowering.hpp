// A cell program as the work of the threads that share one sequence.
//
// Products part a step into segments: those that do not depend on each other make a stage. Within a segment, threads
// meet only for a sum, or to read what others have put on the sequence's board.
#pragma once

#include <compare>
#include <vector>

#include "cell/program.hpp"

namespace recurra::gpu::scan {

// For each column of a node or an effect, a position in memory, or -1 for none.
using Map = std::vector<int>;

// If its positions count up from one column to the next, and have no gap, a map needs no table.
struct Span {
  Index first, end;  // the latter counts the columns that have a position, from the first on
  bool is_run;
};
Span span_of(const Map& map);

struct Phase {
  int segment = 0;
  int meetings = 0;  // so far in the segment

  auto operator<=>(const Phase&) const = default;  // NOLINT(*-nullptr): clang 14's mistake
};

// A row of numbers that threads compute. Every thread has a row of width 1.
struct Node {
  enum Kind {
    constant,
    load,     // from the leaf `source`, through maps[0]
    state,    // starts as a load
    board,    // through maps[0]
    product,  // from the results of the stage `source`, through maps[0]
    collect,  // the sum of the board at the positions in maps[2], from maps[0] to maps[1]
    choose,   // the first operand where maps[0] has a position, and elsewhere the second
    apply,
    total,  // the sum numbered `source`, or with `maximum` as its operation the largest
  };

  Kind kind;
  int width;
  std::vector<int> operands = {};
  std::vector<int> maps = {};
  int source = 0;
  cell::Op op = cell::Op::constant;  // of a load, its leaf's
  double number = 0;
  Phase ready = {};        // the first in which it can be computed
  bool invariant = false;  // it is the same at every step
};

struct Effect {
  enum Kind {
    output,      // to the result `target`
    board,       // to the board
    operand,     // to the operands of the stage `target`
    accumulate,  // to the node `target`, a total; the map only says which columns
    commit,      // to the node `target`, a state, whose last value goes to `result`
  };

  Kind kind;
  int node, map, target;
  Phase phase;
  int result = 0;
};

// Results start on a multiple of 32, and operands on one of 8.
struct Product {
  int leaf;
  bool transposed;
  int depth, rows;
  int operand_at, result_at;
};

struct ProductStage {
  std::vector<Product> products;
  int operand_width = 0, result_width = 0;
};

struct Lowered {
  std::vector<Map> maps;
  std::vector<Node> nodes;  // operands first
  std::vector<Effect> effects;
  std::vector<ProductStage> stages;
  int board_width = 0;
  int totals = 0;

  [[nodiscard]] int width_of(const Effect& effect) const { return static_cast<int>(maps[effect.map].size()); }
  // Whether a sequence's threads need each other within a segment, and so must be of one block.
  [[nodiscard]] bool meets() const { return board_width > 0 || totals > 0; }
  [[nodiscard]] int widest() const;
};

Lowered lower(const cell::Program& program);

}  // namespace recurra::gpu::scan

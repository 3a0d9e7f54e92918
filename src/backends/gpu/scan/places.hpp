// Where the columns of a program's values come from, once all cutting and joining is seen through.
#pragma once

#include <vector>

#include "cell/program.hpp"

namespace recurra::gpu::scan {

struct Place {
  cell::Value base = -1;  // a value that does more than rearrange, or none for a zero
  int column = 0;

  bool operator==(const Place&) const = default;
};
using Places = std::vector<Place>;

// Of columns. A thread has the same columns of all pieces of one width, counted from each piece's first.
struct Piece {
  int first, width;
};

// A value that threads hold is cut into pieces where that lets its slices, such as the gates, meet within a thread.
class Columns {
 public:
  explicit Columns(const cell::Program& program);

  [[nodiscard]] bool is_live(cell::Value value) const { return live_[value]; }
  // Any other base is read from memory, in whatever order is wanted.
  [[nodiscard]] bool is_held(cell::Value value) const { return value >= 0 && held_[value]; }
  [[nodiscard]] Places places(cell::Value value) const;
  [[nodiscard]] std::vector<Piece> pieces(cell::Value held) const;

 private:
  // Columns of two groups that are best in the same threads.
  struct Link {
    cell::Value a, b;
    int a_first, b_first, width;
  };
  using Cuts = std::vector<std::vector<int>>;  // by group, in order, with both ends

  [[nodiscard]] Places rearranged(const cell::Instruction& instruction) const;
  [[nodiscard]] std::vector<Link> links_of(cell::Value user, cell::Value operand) const;
  [[nodiscard]] cell::Value group_of(cell::Value value) const;
  [[nodiscard]] bool spread(Cuts& cuts, const std::vector<Link>& links) const;
  void cut();

  const cell::Program& program_;
  std::vector<bool> live_, held_;
  std::vector<Places> places_;        // empty for a base
  std::vector<cell::Value> parents_;  // of groups: values that meet whole, and so are cut alike
  Cuts cuts_;
};

}  // namespace recurra::gpu::scan

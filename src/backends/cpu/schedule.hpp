#pragma once

#include <array>

#include "backends/cpu/kernels.hpp"

// The order in which a CPU runs a cell program, and where its values lie.
//
// Products cut a step into stages. A stage multiplies for all sequences at once, and then takes a few at a time
// through its other instructions, so that the values between those stay in the first-level cache.
namespace recurra::cpu {

enum Area {
  kUniform,    // the same for every sequence and step
  kTemporary,  // a row for each of the few, within one stage
  kOwn,        // a row for each sequence: states, and what passes from stage to stage
  kProducts,   // likewise, but shared by the threads that share the products
  kAreas
};

struct Location {
  Area area = kUniform;
  Index offset = 0;
};

struct Action {
  const cell::Instruction* instruction;
  Location out;
  std::vector<Location> operands;
  std::vector<Index> widths;  // theirs
  Index leaf;                 // which it loads, or by which it multiplies
};

// A value that goes to a call's result, or to a state.
struct Move {
  Location from;
  Index width;
  Index result;
  Location state = {};
};

struct Schedule {
  struct Stage {
    std::vector<Action> products, actions;
    std::vector<Move> outputs;
  };

  explicit Schedule(const cell::Program& source);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  cell::Program program;
  std::vector<Action> once, by_sequence;
  std::vector<Stage> stages;
  std::vector<Move> updates;
  std::array<Index, kAreas> sizes{};  // in numbers, with room for a vector that starts at the last
};

// Where each area starts, for some sequences in a row.
template <class Real>
struct Frame {
  std::array<Rows<Real>, kAreas> starts;
  Index rows = 1;

  [[nodiscard]] Rows<Real> operator[](Location location) const {
    return {starts[location.area].data + location.offset, starts[location.area].stride};
  }
  // For an action with operands.
  [[nodiscard]] Strip<Real> strip(const Action& action, Index width) const {
    const std::vector<Location>& in = action.operands;
    return {(*this)[in.front()], (*this)[in[in.size() / 2]], (*this)[in.back()], (*this)[action.out], rows, width};
  }
};

// Runs any action but a leaf or a product.
template <class Real>
void compute(const Operations<Real>& arithmetic, const Action& action, const Frame<Real>& frame);

}  // namespace recurra::cpu

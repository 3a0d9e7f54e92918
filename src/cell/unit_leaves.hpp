#pragma once

namespace recurra::cell {

// The leaves of unit_programs() in stock.hpp. Terms and peepholes have one for each gate, in PyTorch's order.
enum UnitLeaf {
  kInputTerms = 0,
  kRecurrentTerms = 4,
  kPreviousH = 8,
  kPreviousC = 9,
  kPeepholes = 10,
  kBound = 13,
  kUnitLeaves = 14
};

}  // namespace recurra::cell

// Writes a lowered cell as the type `Cell`, which the kernels of this folder take. The text holds numbers alone, and
// nothing that a user has named.
#pragma once

#include <string>

#include "backends/gpu/scan/scan.hpp"
#include "backends/gpu/scan/schedule.hpp"

namespace recurra::gpu::scan {

// A stage's place among a sequence's operands, and among its results. Those are sums of addends, one after another.
struct StagePlace {
  int operands_at, results_at, addends;
};

struct Seating {
  int threads;                       // of a sequence
  int ahead = 1;                     // steps by which inputs are fetched
  bool shuffles = false;             // whether the device has warps of 32 that can
  Stored operand = Stored::float32;  // of the products
  std::vector<StagePlace> stages = {};
};

std::string_view device_type(Stored stored);

// The type of the arithmetic.
inline Stored real_of(const ScanProblem& problem) {
  return problem.precision == ScanPrecision::float64 ? Stored::float64 : Stored::float32;
}

// "inline const int* name()", which returns these numbers.
std::string table_text(std::string_view name, const std::vector<int>& numbers);

std::string cell_text(const Lowered& lowered, const Schedule& schedule, const ScanProblem& problem,
                      const Seating& seating);

}  // namespace recurra::gpu::scan

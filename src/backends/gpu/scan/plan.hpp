// Chooses how a cell runs. It depends on nothing but the cell, the problem and the hardware.
#pragma once

#include <optional>

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/scan/division.hpp"
#include "backends/gpu/scan/scan.hpp"
#include "backends/gpu/scan/schedule.hpp"

namespace recurra::gpu::scan {

struct Setting {
  const Lowered& lowered;
  const ScanProblem& problem;
  const Hardware& hardware;

  [[nodiscard]] const DeviceProperties& device() const { return hardware.properties; }
  [[nodiscard]] int real_bytes() const { return problem.precision == ScanPrecision::float64 ? 8 : 4; }
  [[nodiscard]] bool shuffles() const { return device().capability > 0; }
};

struct TeamPlan {
  TeamTiling team;
  Keeping keeping;
  std::vector<StageTiling> stages = {};
  std::vector<Division> divisions = {};
  int shared_bytes = 0;
  int teams = 0;        // of the launch
  Index fragments = 0;  // of all weights
  double cycles = 0;    // of a step of the whole batch
};

// The fastest that Problem::backend allows, if any fits. `spare` registers of each thread are left unplanned.
std::optional<TeamPlan> plan_team(const Setting& setting, int spare);

// An estimate, to set against a team's.
double stepwise_cycles(const Setting& setting);

}  // namespace recurra::gpu::scan

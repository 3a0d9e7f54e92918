// What the families' estimates share. All are in cycles of an SM's clock.
#pragma once

#include <algorithm>

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/support/int_math.hpp"

namespace recurra::gpu {

// An NVIDIA SM has four sub-partitions, each with its own warps, registers and tensor core.
constexpr int kSubPartitions = 4;
constexpr int kSubPartitionRegisters = 512;  // for each lane

// The most that a thread can have, in a block of so many warps.
inline int register_limit(int warps) {
  return std::min(255, kSubPartitionRegisters / ceil_div(warps, kSubPartitions) / 8 * 8);
}

// Operations a cycle, of the library's large GEMMs on the whole device.
inline double gemm_rate(const Task& task) {
  const DeviceProperties& device = task.device();
  const DataType type = task.problem.type;
  double rate = device.tensor_rate;
  if (type == DataType::float32) rate = task.problem.tf32 ? device.tensor_rate / 2 : 2 * device.float_rate;
  if (type == DataType::bfloat16 && device.capability > 0 && device.capability < 80) rate = 2 * device.float_rate;
  if (type == DataType::float64)
    rate = 2 * device.float_rate / device.float64_slowness * (device.portable.float64_units ? 2 : 1);
  return 0.75 * rate * device.multiprocessors;
}

// Of the GEMM between a layer's input and its gates, in either pass.
inline double input_gemm_cycles(const Task& task, Index width) {
  const Constants& k = task.constants();
  const Problem& problem = task.problem;
  const auto rows = static_cast<double>(problem.rows * problem.directions());
  const auto gates = static_cast<double>(counts_of(problem.cell).gates * problem.hidden);
  const double bytes = rows * (gates + static_cast<double>(width)) * static_cast<double>(size_of(problem.type));
  return k.gemm_launch + std::max(k.gemm_arithmetic * 2 * rows * gates * static_cast<double>(width) / gemm_rate(task),
                                  k.gemm_memory * bytes / task.device().memory_rate);
}

// Of one direction's recurrent weights, and any projection's.
inline double weight_bytes(const Problem& problem) {
  const Index width = counts_of(problem.cell).gates * problem.state_width() + problem.projection;
  return static_cast<double>(problem.hidden * width * size_of(problem.type));
}

// Of a pass over one layer by teams of so many blocks, whose input terms a GEMM makes. Each further wave of teams loads
// the weights again, and in a grid takes its own launch.
inline double pass_cycles(const Task& task, double step_cycles, Strategy strategy, int team_blocks, Index waves) {
  const Constants& k = task.constants();
  const double wave =
      weight_bytes(task.problem) / team_blocks / 24 + (strategy == Strategy::grid ? k.grid_wave : k.wave);
  return static_cast<double>(task.problem.steps) * step_cycles + k.launch + static_cast<double>(waves - 1) * wave +
         input_gemm_cycles(task, task.input_width);
}

// Of packing them, for every direction.
inline double pack_cycles(const Task& task) {
  return task.constants().pack * weight_bytes(task.problem) * task.problem.directions() / task.device().memory_rate;
}

// That a step reads and writes for one sequence, apart from the weights.
inline double row_bytes(const Task& task) {
  const Problem& problem = task.problem;
  const CellCounts cell = counts_of(problem.cell);
  const int values = task.is_forward() ? cell.gates + 1 + (problem.training ? cell.saved : 0)
                                       : cell.saved + 1 + (cell.reads_h ? 1 : 0) + 2 * cell.gates - cell.summed;
  return static_cast<double>(values * problem.hidden * size_of(problem.type));
}

}  // namespace recurra::gpu

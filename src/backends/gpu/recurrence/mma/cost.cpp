// The phases of a step hardly overlap, so their costs add. The constants are a least-squares fit to the times of
// about 600 tilings on an H100, and three in four of those lie within 10% of the model.
#include "backends/gpu/recurrence/mma/cost.hpp"

#include <algorithm>
#include <cmath>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/recurrence/mma/occupancy.hpp"

namespace recurra::gpu::mma {
namespace {

constexpr double kMemoryEfficiency = 0.84;
constexpr double kKiB = 1024;

int a_sub_partition(int warps) { return ceil_div(warps, kSubPartitions); }

// What does not stay in the cache from one step to the next. Each of an H100's two L2 partitions keeps its own copy of
// what its SMs read.
double past_cache(double bytes, double share, const DeviceProperties& device) {
  return std::max(0.0, bytes - share * device.cache_bytes);
}

// `teams` run at once.
double multiply_cycles(const ProductTiling& product, int teams, const DeviceProperties& device) {
  const Tiling& tiling = product.tiling;
  const int warps = product.busy_warps();
  const double tile =
      2.0 * kLanes * kLanes * kColumns * kSubPartitions / device.tensor_rate * (tiling.split ? 1.5 : 1) +
      (tiling.scaled ? 15 : 5.5);
  // A warp that has a sub-partition to itself cannot hide its own latency.
  const double tensor =
      (a_sub_partition(warps) * tile + (tiling.warps <= kSubPartitions ? 19 : 0)) * product.warp_tiles();
  const double stores = product.gathers() ? 39.0 * a_sub_partition(warps) * product.warp_height() : 0;

  const double occupancy = 1.0 * teams * tiling.blocks() / device.multiprocessors;
  const int readings = ceil_div(product.column_tiles(), product.products_at_once());
  const double reads = warps * (14.3 * product.shared_tiles() + (21 + 7 * occupancy) * product.streamed_tiles());
  const double streamed = 1.0 * kTileBytes * warps * product.streamed_tiles() * tiling.blocks();
  return (tensor + stores) * product.column_tiles() + reads * readings +
         0.55 * past_cache(streamed, 0.4, device) / device.memory_rate + (tiling.scaled ? 99.0 * tiling.rounds() : 0);
}

double cluster_exchange_cycles(const ProductTiling& product) {
  const Tiling& tiling = product.tiling;
  const double transfer = product.gathers() ? product.depth() * product.input_pitch() / 12.0
                                            : product.height() * tiling.sequences * kLanes * 4 / 20.0;
  return 110 + 18.0 * tiling.blocks() + transfer;
}

// A trip is one round of reads from the ring.
double grid_exchange_cycles(const ProductTiling& product, int teams, const DeviceProperties& device) {
  const Tiling& tiling = product.tiling;
  if (product.gathers()) {
    const int trips = ceil_div(product.collected_packets(), product.packets_in_flight());
    return 900 + 250.0 * trips + 145.0 * product.collected_packets();
  }
  const int trips = ceil_div(product.sum_packets() * product.addends(), tiling.warps * kLanes) *
                    ceil_div(ceil_div(tiling.blocks(), product.addends()), product.packets_in_flight());
  const double bytes = 16.0 * product.ring_packets() * teams;
  return 550 + 720.0 * trips + 90.0 * product.collected_packets() +
         (0.33 * bytes + 0.43 * past_cache(2 * bytes, 0.33, device)) / kKiB;
}

double chain_cycles(const Tiling& tiling, const Task& task, int teams) {
  const DeviceProperties& device = task.device();
  const CellCounts cell = counts_of(task.problem.cell);
  if (tiling.direct) return (task.is_forward() ? 140 : 220) + 1.4 * cell.gates * tiling.hidden + 12.0 * tiling.warps;

  const StagingTiling staging = staging_of(tiling, cell, 0, task.is_forward());
  double cycles = (task.problem.projection > 0 ? 1270 : 280) + 1.65 * a_sub_partition(tiling.warps) * tiling.sequences *
                                                                   tiling.groups * (staging.inputs + staging.outputs);
  for (const ProductTiling& product : products_of(tiling, task)) {
    cycles += multiply_cycles(product, teams, device);
    if (tiling.blocks() > 1)
      cycles += tiling.grid ? grid_exchange_cycles(product, teams, device) : cluster_exchange_cycles(product);
  }
  return cycles;
}

double launch_cycles(int layers) { return kLaunchCycles + kGemmLaunchCycles * layers; }

}  // namespace

double step_cycles(const Tiling& tiling, const Task& task, Index tiles) {
  const DeviceProperties& device = task.device();
  const auto wave = [&](int teams) {
    const double memory = row_bytes(task) * teams * tiling.sequences / (kMemoryEfficiency * device.memory_rate);
    // A step that is bound by memory still gains a little from a shorter chain.
    const double chain = chain_cycles(tiling, task, teams);
    return std::max(chain, memory + 0.05 * chain);
  };
  const int at_once = teams_at_once(tiling, task);
  const Index full_waves = tiles / at_once;
  const auto rest = static_cast<int>(tiles % at_once);
  return static_cast<double>(full_waves) * wave(at_once) + (rest > 0 ? wave(rest) : 0);
}

double pack_cycles(const Task& task) {
  return 3.4 * weight_bytes(task.problem) * task.problem.directions() / task.device().memory_rate;
}

double wavefront_cycles(const Task& task, double step, int layers, Index window) {
  const auto launches = static_cast<double>(divide_up(task.problem.steps, window) + layers - 1);
  const double gemms =
      input_gemm_cycles(task, task.input_width) + (layers - 1) * input_gemm_cycles(task, task.problem.state_width());
  return launches * (static_cast<double>(window) * step + launch_cycles(layers)) + gemms +
         layers * (pack_cycles(task) - kGemmLaunchCycles);
}

// Long windows leave layers idle at both ends, and short ones take many launches.
Index best_window(const Task& task, double step, int layers) {
  const double chain = static_cast<double>(task.problem.steps) * step;
  return divide_up(task.problem.steps, 1 + static_cast<Index>(std::sqrt((layers - 1) * chain / launch_cycles(layers))));
}

}  // namespace recurra::gpu::mma

// The phases of a step hardly overlap, so their costs add.
#include "backends/gpu/recurrence/mma/cost.hpp"

#include <algorithm>
#include <cmath>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/recurrence/mma/occupancy.hpp"

namespace recurra::gpu::mma {
namespace {

constexpr double kKiB = 1024;

int a_sub_partition(int warps) { return ceil_div(warps, kSubPartitions); }

// What does not stay in the cache from one step to the next. Each of an H100's two L2 partitions keeps its own copy of
// what its SMs read.
double past_cache(double bytes, double share, const DeviceProperties& device) {
  return std::max(0.0, bytes - share * device.cache_bytes);
}

// `teams` run at once.
double multiply_cycles(const ProductTiling& product, int teams, const Task& task) {
  const DeviceProperties& device = task.device();
  const Constants& k = task.constants();
  const Tiling& tiling = product.tiling;
  const int warps = product.busy_warps();
  const double tile =
      2.0 * kLanes * kLanes * kColumns * kSubPartitions / device.tensor_rate * (tiling.split ? 1.5 : 1) +
      (tiling.scaled ? k.scaled_tile : k.tile);
  // A warp that has a sub-partition to itself cannot hide its own latency.
  const double tensor =
      (a_sub_partition(warps) * tile + (tiling.warps <= kSubPartitions ? k.lone_tile : 0)) * product.warp_tiles();
  const double stores = product.gathers() ? k.store_sums * a_sub_partition(warps) * product.warp_height() : 0;

  const double occupancy = 1.0 * teams * tiling.blocks() / device.multiprocessors;
  const int readings = ceil_div(product.column_tiles(), product.products_at_once());
  const double reads = warps * (k.shared_tile * product.shared_tiles() +
                                (k.streamed_tile + k.crowded_tile * occupancy) * product.streamed_tiles());
  const double streamed = 1.0 * kTileBytes * warps * product.streamed_tiles() * tiling.blocks();
  return (tensor + stores) * product.column_tiles() + reads * readings +
         k.missed_tile * past_cache(streamed, 0.4, device) / device.memory_rate +
         (tiling.scaled ? k.scale * tiling.rounds() : 0);
}

double cluster_exchange_cycles(const ProductTiling& product, const Constants& k) {
  const Tiling& tiling = product.tiling;
  const double transfer = product.gathers() ? product.depth() * product.input_pitch() * k.cluster_input_byte
                                            : product.height() * tiling.sequences * kLanes * 4 * k.cluster_sum_byte;
  return k.cluster + k.cluster_block * tiling.blocks() + transfer;
}

// A trip is one round of reads from the ring.
double grid_exchange_cycles(const ProductTiling& product, int teams, const Task& task) {
  const DeviceProperties& device = task.device();
  const Constants& k = task.constants();
  const Tiling& tiling = product.tiling;
  if (product.gathers()) {
    const int trips = ceil_div(product.collected_packets(), product.packets_in_flight());
    return k.gather + k.gather_trip * trips + k.gather_packet * product.collected_packets();
  }
  const int trips = ceil_div(product.sum_packets() * product.addends(), tiling.warps * kLanes) *
                    ceil_div(ceil_div(tiling.blocks(), product.addends()), product.packets_in_flight());
  const double bytes = 16.0 * product.ring_packets() * teams;
  return k.reduce + k.reduce_trip * trips + k.reduce_packet * product.collected_packets() +
         (k.reduce_kib * bytes + k.reduce_missed_kib * past_cache(2 * bytes, 0.33, device)) / kKiB;
}

double chain_cycles(const Tiling& tiling, const Task& task, int teams) {
  const Constants& k = task.constants();
  const CellCounts cell = counts_of(task.problem.cell);
  if (tiling.direct)
    return (task.is_forward() ? k.direct_forward : k.direct_backward) + k.direct_weight * cell.gates * tiling.hidden +
           k.direct_warp * tiling.warps;

  const StagingTiling staging = staging_of(tiling, cell, 0, task.is_forward());
  const int slots = tiling.sequences * tiling.groups * (staging.inputs + staging.outputs);
  const Index row = task.problem.hidden * size_of(task.problem.type);
  const double misalignment = row % 16 == 0 ? 0 : (row % 4 == 0 ? k.word_slot : k.odd_slot);
  double cycles = (task.problem.projection > 0 ? k.projected_step : k.step) + misalignment * slots +
                  a_sub_partition(tiling.warps) * (k.slot * slots + k.round * tiling.rounds());
  for (const ProductTiling& product : products_of(tiling, task)) {
    cycles += multiply_cycles(product, teams, task);
    if (tiling.blocks() > 1)
      cycles += tiling.grid ? grid_exchange_cycles(product, teams, task) : cluster_exchange_cycles(product, k);
  }
  return cycles;
}

// Backward, a window also has its share of two weights' gradients, in GEMMs too small to fill the device.
double launch_cycles(const Task& task, int layers) {
  return task.constants().launch + task.constants().gemm_launch * layers * (task.is_forward() ? 1 : 3);
}

}  // namespace

double step_cycles(const Tiling& tiling, const Task& task, Index tiles) {
  const DeviceProperties& device = task.device();
  const auto wave = [&](int teams) {
    const double memory =
        row_bytes(task) * teams * tiling.sequences / (task.constants().memory_efficiency * device.memory_rate);
    // A step that is bound by memory still gains a little from a shorter chain.
    const double chain = chain_cycles(tiling, task, teams);
    return std::max(chain, memory + 0.05 * chain);
  };
  const int at_once = teams_at_once(tiling, task);
  const Index full_waves = tiles / at_once;
  const auto rest = static_cast<int>(tiles % at_once);
  return static_cast<double>(full_waves) * wave(at_once) + (rest > 0 ? wave(rest) : 0);
}

double wavefront_cycles(const Task& task, double step, int layers, Index window) {
  const auto launches = static_cast<double>(divide_up(task.problem.steps, window) + layers - 1);
  const double gemms =
      input_gemm_cycles(task, task.input_width) + (layers - 1) * input_gemm_cycles(task, task.problem.state_width());
  return launches * (static_cast<double>(window) * step + launch_cycles(task, layers)) + gemms +
         layers * (pack_cycles(task) - task.constants().gemm_launch * (task.is_forward() ? 1 : 4));
}

// Long windows leave layers idle at both ends, and short ones take many launches.
Index best_window(const Task& task, double step, int layers) {
  const double chain = static_cast<double>(task.problem.steps) * step;
  return divide_up(task.problem.steps,
                   1 + static_cast<Index>(std::sqrt((layers - 1) * chain / launch_cycles(task, layers))));
}

}  // namespace recurra::gpu::mma

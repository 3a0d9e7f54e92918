#include "backends/gpu/recurrence/mma/occupancy.hpp"

#include <algorithm>

#include "backends/gpu/recurrence/teams.hpp"

namespace recurra::gpu::mma {
namespace {

// A warp's products of tiles are unrolled, so this bounds the time of a compilation.
constexpr int kMostWarpProducts = 48;
constexpr int kMostStages = 4;

// The producers take several steps at once where one is shorter than their own turn: a direct step, and any short one
// whose rows start on two bytes, since a producer must wait for what it reads from those, as it always must before
// sm_80.
int burst_of(const Tiling& tiling, const Task& task) {
  const bool waits =
      task.device().capability < 80 || (tiling.hidden | tiling.projection) * size_of(task.problem.type) % 4 != 0;
  return tiling.direct || waits ? std::max(1, 8 / (tiling.sequences * tiling.groups)) : 1;
}

// Zero where the producers cannot give up their registers, or where it gains nothing.
int shifted_registers(int warps) {
  if (warps % kSubPartitions != 0 || warps == kSubPartitions) return 0;
  const int consumers = warps / kSubPartitions;
  return (registers_at_launch(warps) * (consumers + 1) - kProducerRegisters) / consumers / 8 * 8;
}

// What a consumer thread needs beside its tiles, as the assembler's reports show. A test checks the suite for spills.
int working_registers(const Tiling& tiling, const Task& task) {
  const CellCounts cell = counts_of(task.problem.cell);
  const bool forward = task.is_forward();
  const bool scaled = tiling.scaled;
  int count = 48 + (tiling.sequences > kColumns ? 12 : 0) + (task.problem.projection > 0 ? 16 : 0);
  // Forward holds a bias for each gate, and in float32 a scale.
  if (forward) count += cell.gates + (scaled ? 2 * cell.gates + 4 : 0);
  if (tiling.split) count += 8;
  if (tiling.grid) {
    const int in_flight = 4 * products_of(tiling, task).front().packets_in_flight();
    count += std::max(0, in_flight - 16) + (forward && !scaled ? 8 : 12);
  }
  return count + tiling.rounds() * (cell.states + (forward ? 1 : 3));
}

int sum_over(const std::vector<ProductTiling>& products, int (ProductTiling::*count)() const) {
  int sum = 0;
  for (const ProductTiling& product : products) sum += (product.*count)();
  return sum;
}

}  // namespace

std::vector<ProductTiling> products_of(const Tiling& tiling, const Task& task) {
  const CellCounts cell = counts_of(task.problem.cell);
  const bool forward = task.is_forward();
  const StagingTiling staging = staging_of(tiling, cell, static_cast<int>(size_of(task.problem.type)), forward);
  const ProductTiling recurrent = recurrent_product(staging, cell.gates, forward);
  if (task.problem.projection == 0) return {recurrent};
  return {recurrent, projection_product(recurrent)};
}

int registers_at_launch(int warps) { return register_limit(warps + kProducerWarps); }

std::optional<Tiling> place_weights(Tiling tiling, const Task& task) {
  const auto products = [&] { return products_of(tiling, task); };
  tiling.burst = burst_of(tiling, task);
  tiling.stages = task.device().capability < 80 ? 2 : kMostStages;
  if (tiling.direct) return tiling;
  const int tiles = sum_over(products(), &ProductTiling::warp_tiles);
  if (tiles / tiling.halves() * ceil_div(tiling.sequences, kColumns) > kMostWarpProducts) return {};
  if (task.device().shifts_registers) tiling.registers = shifted_registers(tiling.warps);

  const int free_registers =
      (tiling.registers > 0 ? tiling.registers : registers_at_launch(tiling.warps)) - working_registers(tiling, task);
  if (free_registers < 0) return {};
  const int room = free_registers / kTileRegisters;
  // A tile that is read at each step needs a place to land, and two warps a sub-partition to hide the read.
  if (tiles > room && tiling.warps < 2 * kSubPartitions) return {};
  // A second set of scaled sums needs registers too. With the producers' registers, forward in 16 bits has enough to
  // spare.
  const bool scaled = tiling.scaled;
  const int landing = scaled ? ceil_div(std::min(tiling.sequences, 2 * kColumns), kColumns)
                             : (task.is_forward() && tiling.registers > 0 ? 0 : 1);
  tiling.register_tiles = tiles <= room ? tiles : std::max(0, room - landing * tiling.halves());
  tiling.shared_tiles = tiles - tiling.register_tiles;
  for (; tiling.stages >= 2; --tiling.stages) {
    if (products().back().shared_end() <= task.device().shared_bytes) return tiling;
  }
  tiling.stages = 2;
  tiling.shared_tiles = 0;
  const int free_bytes = task.device().shared_bytes - products().back().shared_end();
  if (!tiling.grid || free_bytes < 0) return {};
  // Only the widest team that the device can hold reads weights from the cache, and only once a step.
  const int fewest_groups = ceil_div(tiling.hidden_groups(), task.device().multiprocessors / task.problem.directions());
  if (tiling.groups > fewest_groups || tiling.sequences > 2 * kColumns) return {};

  // Tiles on their way from the cache need registers too.
  tiling.register_tiles = std::max(0, tiling.register_tiles - 2);
  tiling.shared_tiles = free_bytes / (tiling.warps * kTileBytes);
  return tiling;
}

bool streams_weights(const Tiling& tiling, const Task& task) {
  return sum_over(products_of(tiling, task), &ProductTiling::streamed_tiles) > 0;
}

int teams_at_once(const Tiling& tiling, const Task& task) {
  if (!tiling.grid) return tiling.blocks() > kLargestCluster ? 0 : task.hardware.resident_clusters.at(tiling.blocks());
  return task.device().posts_packets ? grid_teams_at_once(tiling.blocks(), task) : 0;
}

LaunchShape launch_shape(const Tiling& tiling, const Task& task) {
  return {.blocks = launched_blocks(tiling.blocks(), tiling.sequences, tiling.grid, task),
          .planes = static_cast<unsigned>(task.problem.directions()),
          .threads = (tiling.warps + kProducerWarps) * kLanes,
          .cluster = tiling.grid ? 1 : tiling.blocks(),
          .shared_bytes = products_of(tiling, task).back().shared_end(),
          .cooperative = tiling.grid};
}

}  // namespace recurra::gpu::mma

#include "backends/gpu/resident_cost.hpp"

#include <algorithm>

namespace recurra::gpu {
namespace {

// A multiprocessor has four quarters, each with its own warps, registers and tensor core.
constexpr int kQuarters = 4;
constexpr int kQuarterRegisters = 16384 / kLanes;

int warps_a_quarter(int warps) { return parts_of(warps, kQuarters); }

int registers_at_launch(int warps) {
  return std::min(255, kQuarterRegisters / warps_a_quarter(warps + kMoverWarps) / 8 * 8);
}

double product_cycles(const ProductTiling& product) {
  const Tiling& tiling = product.tiling;
  const int tiles = warps_a_quarter(product.busy_warps()) * product.warp_tiles();
  const double tensor = 26.0 * tiles * product.column_tiles();
  const double reloads = 16.0 * product.busy_warps() * product.shared_tiles() * parts_of(product.column_tiles(), 2);
  const double sums = 2.0 * product.addends() * tiling.groups * product.output_gates() * tiling.sequences;
  const double bytes = product.sends_inputs() ? product.input_bytes() : product.height() * tiling.sequences * 128.0;
  const double exchange = tiling.blocks() > 1 ? 300 + bytes / 24 : 30;
  return 150 + std::max(tensor, reloads) + sums + exchange;
}

}  // namespace

std::vector<ProductTiling> products_of(const Tiling& tiling, const Problem& problem, Pass pass) {
  const ProductTiling recurrent = recurrent_product(
      dock_of(tiling, counts_of(problem.cell), static_cast<int>(size_of(problem.type)), pass == Pass::forward),
      counts_of(problem.cell).gates, problem.type == DataType::float32, pass == Pass::forward);
  if (problem.projection == 0) return {recurrent};
  return {recurrent, projection_product(recurrent)};
}

int shifted_registers(int warps) {
  if (warps % kQuarters != 0 || warps == kQuarters) return 0;
  return (registers_at_launch(warps) * warps_a_quarter(warps + kMoverWarps) - kMoverRegisters) /
         warps_a_quarter(warps) / 8 * 8;
}

int register_room(const Tiling& tiling, const Problem& problem, Pass pass) {
  const CellCounts cell = counts_of(problem.cell);
  const int available = tiling.registers > 0 ? tiling.registers : registers_at_launch(tiling.warps);
  const int a_round = pass == Pass::forward ? cell.states + 1 : cell.states + 2;
  const int fixed = 48 + (tiling.sequences > kColumns ? 12 : 0) + (problem.projection > 0 ? 16 : 0);
  const int room = available - fixed - tiling.rounds() * a_round;
  return room < 0 ? -1 : room / kTileRegisters;
}

LaunchShape launch_shape(const Tiling& tiling, const Problem& problem, Pass pass) {
  return {.blocks = narrow<unsigned>(divide_up(problem.batch, tiling.sequences) * tiling.blocks(), "the grid's size"),
          .planes = static_cast<unsigned>(problem.directions()),
          .threads = (tiling.warps + kMoverWarps) * kLanes,
          .cluster = tiling.blocks(),
          .shared_bytes = products_of(tiling, problem, pass).back().shared_end()};
}

double step_cycles(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass) {
  double cycles = 200 + 110.0 * warps_a_quarter(tiling.sequences_a_round() * tiling.groups) * tiling.rounds();
  for (const ProductTiling& product : products_of(tiling, problem, pass)) cycles += product_cycles(product);
  const Index tiles = divide_up(problem.batch, tiling.sequences) * problem.directions();
  const Index waves = divide_up(tiles, hardware.resident_clusters.at(tiling.blocks()));
  return (cycles + tiling.warps) * static_cast<double>(waves);
}

}  // namespace recurra::gpu

#include "backends/gpu/resident_cost.hpp"

#include <algorithm>

#include "backends/gpu/resident_room.hpp"

namespace recurra::gpu {
namespace {

int warps_a_quarter(int warps) { return parts_of(warps, kQuarters); }

double product_cycles(const ProductTiling& product) {
  const Tiling& tiling = product.tiling;
  const int tiles = warps_a_quarter(product.busy_warps()) * product.warp_tiles();
  const double tensor = 26.0 * tiles * product.column_tiles();
  const double reloads = 16.0 * product.busy_warps() * product.shared_tiles() * parts_of(product.column_tiles(), 2);
  const double sums = 2.0 * product.addends() * tiling.groups * product.output_gates() * tiling.sequences;
  const double bytes = product.sends_inputs() ? product.input_bytes() : product.height() * tiling.sequences * 128.0;
  const double exchange =
      tiling.blocks() > 1
          ? (tiling.grid ? 1400 + 60.0 * product.busy_warps() * product.streamed_tiles() : 300) + bytes / 24
          : 30;
  return 150 + std::max(tensor, reloads) + sums + exchange;
}

}  // namespace

double step_cycles(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass) {
  double cycles = 200 + 110.0 * warps_a_quarter(tiling.sequences_a_round() * tiling.groups) * tiling.rounds();
  for (const ProductTiling& product : products_of(tiling, problem, pass)) cycles += product_cycles(product);
  const Index tiles = divide_up(problem.batch, tiling.sequences) * problem.directions();
  const Index waves = divide_up(tiles, teams_at_once(tiling, problem, hardware));
  return (cycles + tiling.warps) * static_cast<double>(waves);
}

}  // namespace recurra::gpu

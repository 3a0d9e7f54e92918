// A step takes the longest of its chain, of a warp's work on all lots, of the producers' reads and of the memory's
// time.
#include "backends/gpu/recurrence/interleaved/cost.hpp"

#include <cmath>

#include "backends/gpu/recurrence/cost.hpp"

namespace recurra::gpu::interleaved {
namespace {

// Bounds that are near each other add up in part.
double longest(std::initializer_list<double> bounds) {
  double sum = 0;
  for (const double bound : bounds) sum += bound * bound * bound * bound;
  return std::sqrt(std::sqrt(sum));
}

double product_cycles(const Tiling& tiling, int slabs, int kept, const Constants& k) {
  const double tensor = tiling.shifts_registers() ? k.interleaved_shared_slab : k.interleaved_slab;
  const int fragments = (slabs - kept) * tiling.gates;
  return longest({tensor * slabs + k.interleaved_fragment * fragments,
                  tiling.warps * (k.interleaved_operand_read * slabs + k.interleaved_fragment_read * fragments)});
}

// So many teams run at once.
double step_cycles(const Tiling& tiling, const Task& task, Index teams) {
  const Constants& k = task.constants();
  const Problem& problem = task.problem;
  const double crowding = tiling.shifts_registers() ? k.interleaved_crowding : 1;
  const double cells = k.interleaved_cell + k.interleaved_gate * tiling.gates * tiling.sides() +
                       (tiling.scaled() ? k.interleaved_scale : 0) +
                       k.interleaved_peer * tiling.blocks() * tiling.sides() +
                       (tiling.columns < 4 * tiling.sides() ? k.interleaved_spare : 0);
  const double chain = product_cycles(tiling, tiling.h_slabs(), tiling.kept_h_slabs(), k) + crowding * cells;
  const double shadow = product_cycles(tiling, tiling.x_slabs(), tiling.kept - tiling.kept_h_slabs(), k) +
                        crowding * k.interleaved_shadow +
                        (tiling.saves ? k.interleaved_save * tiling.warps * (tiling.columns + 4) : 0);
  const double transfer =
      k.interleaved_packet * tiling.team_warps() * tiling.columns + k.interleaved_message * tiling.team_warps();

  const int x_values = tiling.x_slabs() * kSlabDepth * tiling.sequences();
  const double converting = tiling.scaled() ? x_values * (tiling.input % 4 == 0 ? 1 : k.interleaved_unaligned) : 0;
  const bool is_odd = !tiling.fused() && tiling.hidden * tiling.element_bytes % 4 != 0;
  const int odd_terms = is_odd ? tiling.sequences() * tiling.gates * tiling.units() : 0;
  const int read =
      tiling.fused() ? tiling.input / static_cast<int>(problem.directions()) : tiling.gates * tiling.hidden;
  const double written = row_bytes(task) / tiling.element_bytes - tiling.gates * tiling.hidden;
  // In 16 bits a warp's units fill half a sector, which is slow to write once the cache overflows.
  const bool splits_sectors = !tiling.scaled() && written * static_cast<double>(problem.rows * problem.directions()) >
                                                      task.device().cache_bytes;
  const double values = read + written * (splits_sectors ? k.interleaved_split_sector : 1);
  const double memory = values * tiling.element_bytes * static_cast<double>(teams) * tiling.sequences() /
                        (k.memory_efficiency * task.device().memory_rate);
  const double own = chain + longest({k.interleaved_exchange + transfer, shadow + (tiling.lots - 1) * (chain + shadow),
                                      tiling.lots * transfer});
  return longest({own + k.interleaved_converting * converting, k.interleaved_producer * converting,
                  k.interleaved_odd_term * odd_terms, memory});
}

}  // namespace

double pass_cycles(const Tiling& tiling, const Task& task) {
  const Constants& k = task.constants();
  const Problem& problem = task.problem;
  const Index teams = divide_up(problem.batch, tiling.sequences()) * problem.directions() * tiling.layers;
  const Index at_once = task.hardware.resident_clusters.at(tiling.blocks());
  const double steps = static_cast<double>(problem.steps) + k.interleaved_lag * (tiling.layers - 1);
  const auto wave = [&](Index count) {
    return count == 0 ? 0
                      : steps * step_cycles(tiling, task, count) + k.interleaved_wave +
                            k.interleaved_weight_byte * tiling.packed_bytes();
  };
  const Index full_waves = teams / at_once;
  return k.interleaved_launch + static_cast<double>(full_waves) * wave(at_once) + wave(teams % at_once) +
         k.interleaved_pack_byte * tiling.packed_bytes() +
         (tiling.scaled() ? k.interleaved_feature * tiling.units() * tiling.input * tiling.layers : 0) +
         (tiling.fused() ? 0 : input_gemm_cycles(task, task.input_width));
}

}  // namespace recurra::gpu::interleaved

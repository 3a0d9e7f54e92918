#include "backends/gpu/recurrence/wide/family.hpp"

#include <numeric>

#include "backends/gpu/recurrence/teams.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::wide {
namespace {

constexpr std::array kUnitCounts = {8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 128};
constexpr std::array kSplitCounts = {1, 2, 3, 4, 6, 8};
constexpr int kMostColumns = 256;
constexpr int kMostStages = 8;
constexpr int kBytesInFlight = 64 << 10;  // that keep the path from the cache busy
constexpr int kHeldRegisters = 184;       // of values that last through a product

bool is_allowed(const Tiling& tiling, const Task& task) {
  const int splits = tiling.forward ? task.request.setting("splits").value_or(1) : tiling.splits;  // it is backward's
  return task.allows(Strategy::grid, {{"sequences", tiling.sequences()}, {"units", tiling.units}, {"splits", splits}});
}

bool fits_registers(const Tiling& tiling, const CellCounts& cell) {
  const int unsummed = cell.gates - cell.summed;
  const int cell_values = 2 * cell.states + (tiling.forward ? 2 * unsummed : cell.gates + unsummed);
  return tiling.columns() / 2 + tiling.cells() * cell_values <= kHeldRegisters;
}

// The stages get what they need, and weights the rest of shared memory.
bool place(Tiling& tiling, int room) {
  tiling.stages = std::min(kMostStages, ceil_div(kBytesInFlight, tiling.operand_bytes()));
  tiling.kept = tiling.chunks();
  if (tiling.shared_bytes() <= room) return true;
  tiling.kept = 0;
  tiling.stages = std::clamp(ceil_div(kBytesInFlight, tiling.stage_bytes()) + 1, 4, kMostStages);
  if (tiling.shared_bytes() > room) return false;
  tiling.kept = std::min(tiling.chunks() - 1, (room - tiling.shared_bytes()) / tiling.weight_bytes());
  return true;
}

double step_cycles(const Tiling& tiling, const Task& task, Index teams) {
  const Constants& k = task.constants();
  const DeviceProperties& device = task.device();
  const auto blocks = static_cast<double>(teams * tiling.blocks());
  const double tensor = 1.0 * tiling.chunks() * tiling.sequences() *
                        std::max(tiling.columns(), 32 + tiling.columns() / 2) * kChunkBytes / device.tensor_rate;
  const double streamed = 1.0 * tiling.streamed() * tiling.weight_bytes();
  const double fetched = (streamed + 1.0 * tiling.chunks() * tiling.operand_bytes()) * k.wide_fetched_byte;
  const double missed =
      std::max(0.0, streamed * tiling.blocks() * task.problem.directions() - 0.4 * device.cache_bytes);
  const double rows = row_bytes(task) * tiling.sequences() / tiling.blocks();
  const double piece = tiling.vector * tiling.element_bytes;
  const bool is_ragged = tiling.blocks() * tiling.units != tiling.hidden && tiling.cells() > tiling.vector;
  const double ragged = is_ragged ? (tiling.forward ? k.wide_ragged_forward : k.wide_ragged_backward) : 0;
  const double sums = 4.0 * (tiling.splits - 1) * tiling.sequences() * tiling.units;
  const double product = std::max({k.wide_tensor * tensor, fetched, k.wide_missed * missed / device.memory_rate});
  const double cell = (tiling.forward ? k.wide_forward_cell : k.wide_backward_cell) + ragged;
  const double chain = k.wide_step + (tiling.groups == 1 ? k.wide_lone_group : 1) * product +
                       cell * tiling.cells() * tiling.groups +
                       (k.wide_row_byte + k.wide_piece / (piece * piece)) * rows +
                       (tiling.splits > 1 ? k.wide_reduce + k.wide_sum_byte * sums : 0);
  return std::max(chain, k.wide_memory * (rows * blocks + missed) / device.memory_rate);
}

double cycles_of(const Tiling& tiling, const Task& task) {
  const Index tiles = divide_up(task.problem.batch, tiling.sequences()) * task.problem.directions();
  const int at_once = grid_teams_at_once(tiling.blocks(), task);
  const Index waves = divide_up(tiles, at_once);
  const double step = static_cast<double>(waves - 1) * step_cycles(tiling, task, at_once) +
                      step_cycles(tiling, task, tiles - (waves - 1) * at_once);
  return pass_cycles(task, step, Strategy::grid, tiling.blocks(), waves) + pack_cycles(task);
}

}  // namespace

Candidates candidates(const Task& task) {
  const Problem& problem = task.problem;
  const DeviceProperties& device = task.device();
  const bool is_rounded = size_of(problem.type) == 2 || (problem.type == DataType::float32 && problem.tf32);
  const CellCounts cell = counts_of(problem.cell);
  const auto hidden = static_cast<int>(problem.hidden), bytes = static_cast<int>(size_of(problem.type));
  Candidates found;
  if (!device.multiplies_in_groups || !is_rounded || problem.projection > 0) return found;
  for (const int groups : {1, 2}) {
    for (const int units : kUnitCounts) {
      for (const int splits : kSplitCounts) {
        Tiling tiling = {hidden,
                         bytes,
                         cell.gates,
                         task.is_forward(),
                         problem.training,
                         groups,
                         units,
                         splits,
                         std::gcd(std::gcd(units / 4, hidden), 16 / bytes)};
        if ((task.is_forward() && splits > 1) || tiling.columns() % 16 != 0 || tiling.columns() > kMostColumns)
          continue;
        if (!is_allowed(tiling, task)) continue;
        if (grid_teams_at_once(tiling.blocks(), task) == 0 || !fits_registers(tiling, cell) ||
            !place(tiling, device.shared_bytes))
          continue;
        found.push_back(std::make_shared<WideCandidate>(
            task, Offer{Strategy::grid, cycles_of(tiling, task), tiling.blocks()}, tiling));
      }
    }
  }
  return found;
}

std::string WideCandidate::description() const {
  return text("a persistent GEMM of ", counted(tiling.blocks(), "block"), " for each ", tiling.sequences(),
              " sequences, with ", tiling.units, " units and ", tiling.columns(), " columns a block, and ",
              100 * tiling.kept / tiling.chunks(), "% of the weights on chip");
}

std::string WideCandidate::settings() const {
  return text("sequences=", tiling.sequences(), ",units=", tiling.units, ",splits=", tiling.splits);
}

std::vector<KernelSource> WideCandidate::sources() const {
  const auto& [hidden, element_bytes, gates, forward, saves, groups, units, splits, vector, stages, kept] = tiling;
  const std::string fields = "wide::Tiling" + braced({hidden, element_bytes, gates, forward, saves, groups, units,
                                                      splits, vector, stages, kept});
  return {
      recurrence_source("wide", "wide", task.problem, task.pass, fields),
      source("recurrence/wide/pack", "pack", text("wide::Pack<", device_type(task.problem.type), ", ", fields, ">"))};
}

}  // namespace recurra::gpu::wide

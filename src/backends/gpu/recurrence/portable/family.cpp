#include "backends/gpu/recurrence/portable/family.hpp"

#include <algorithm>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/recurrence/teams.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::portable {
namespace {

// Short lists, so that nearby batch sizes share a compiled kernel.
constexpr std::array kThreadCounts = {256, 512};
constexpr std::array kUnitCounts = {8, 16, 24, 32, 48, 64, 128};
constexpr std::array kSequenceCounts = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
constexpr int kMostRounds = 2;
constexpr int kMostRegisters = 256;  // that a thread can name
constexpr int kWidest = 1 << 13;     // no device holds more, and the tilings count in 32 bits

int matrix_lanes_for(DataType type, const PortableProperties& device) {
  if (type == DataType::float64) return device.float64_units ? 32 : 0;
  const bool exact = type == DataType::bfloat16 || (type == DataType::float16 && !device.flushes_float16);
  return exact ? device.matrix_lanes : 0;
}

// Beside the weights, as the compiler's reports show. A test checks the suite for spills.
int working_registers(const Tiling& tiling, const Task& task) {
  const CellCounts cell = counts_of(task.problem.cell);
  const int a_cell = cell.states + 3 + (task.is_forward() ? cell.gates : cell.saved + 1 + cell.states);
  int sums = 0;
  for (const ProductTiling& product : products_of(tiling, task))
    sums = std::max(sums, product.group_height() * tiling.fragment().sums());
  if (tiling.sum_bytes == 8) return 64 + (tiling.projection > 0 ? 32 : 0) + tiling.rounds() * 2 * a_cell + 2 * sums;
  return (tiling.matrix_lanes > 0 ? 88 : 64) + (tiling.projection > 0 ? 24 : 0) + (tiling.blocks() > 1 ? 16 : 0) +
         tiling.rounds() * 2 * a_cell + 2 * sums;
}

// Over all directions, at one block an SM.
int teams_at_once(const Tiling& tiling, const Task& task) {
  return tiling.blocks() == 1 ? task.device().multiprocessors : grid_teams_at_once(tiling.blocks(), task);
}

bool fits(const Tiling& tiling, const Task& task) {
  if (tiling.units > tiling.threads || tiling.rounds() > kMostRounds || teams_at_once(tiling, task) == 0) return false;
  const std::vector<ProductTiling> products = products_of(tiling, task);
  int registers = working_registers(tiling, task);
  for (const ProductTiling& product : products) registers += product.weight_registers();
  return registers <= std::min(kMostRegisters, task.device().portable.registers / tiling.threads) &&
         products.back().shared_end() <= task.device().shared_bytes;
}

double products_a_cycle(const Tiling& tiling, const DeviceProperties& device) {
  const bool matrix = tiling.matrix_lanes > 0;
  if (tiling.sum_bytes == 8) return device.float_rate / device.float64_slowness * (matrix ? 2 : 1);
  return matrix ? device.tensor_rate / 2 : device.float_rate;
}

// These are counts of instructions and bytes at round numbers for a compute unit's rates and latencies.
// They have been fitted to no hardware.
double product_cycles(const ProductTiling& product, const DeviceProperties& device) {
  constexpr double shared_bytes_a_cycle = 128;
  constexpr double ring_bytes_a_cycle = 32;
  constexpr double trip = 1000;  // to the ring, or back

  const Tiling& tiling = product.tiling;
  const Fragment fragment = tiling.fragment();
  const double passes = ceil_div(tiling.sequences, fragment.columns);
  const double products = passes * tiling.groups() * product.group_height() * product.group_depth() * Fragment::rows *
                          fragment.depth * fragment.columns;
  const double shared_bytes =
      passes * tiling.threads *
      (16 * product.group_depth() * fragment.vectors() + 8 * product.group_height() * fragment.sums());
  const double within = 200 + products / products_a_cycle(tiling, device) + shared_bytes / shared_bytes_a_cycle;
  if (tiling.blocks() == 1) return within;
  const int words = tiling.sequences * tiling.width();
  return within + trip * (1 + ceil_div(words, tiling.threads * kWordsInFlight)) +
         8.0 * words * (product.gathers() ? 1 : 2) / ring_bytes_a_cycle;
}

Index waves_of(const Tiling& tiling, const Task& task) {
  const Index tiles = divide_up(task.problem.batch, tiling.sequences) * task.problem.directions();
  return divide_up(tiles, teams_at_once(tiling, task));
}

double step_cycles(const Tiling& tiling, const Task& task) {
  const int busy_threads = tiling.sequences_a_round() * tiling.units;
  double cycles = (200 + 150.0 * counts_of(task.problem.cell).gates) * tiling.rounds() * ceil_div(busy_threads, 256);
  for (const ProductTiling& product : products_of(tiling, task)) cycles += product_cycles(product, task.device());
  return task.constants().portable * cycles * static_cast<double>(waves_of(tiling, task));
}

}  // namespace

std::vector<ProductTiling> products_of(const Tiling& tiling, const Task& task) {
  const ProductTiling recurrent = recurrent_product(tiling, counts_of(task.problem.cell).gates, task.is_forward());
  if (task.problem.projection == 0) return {recurrent};
  return {recurrent, projection_product(recurrent)};
}

Candidates candidates(const Task& task) {
  if (task.problem.hidden > kWidest) return {};
  const auto hidden = static_cast<int>(task.problem.hidden);
  std::vector<int> unit_counts = {hidden};
  std::ranges::copy_if(kUnitCounts, std::back_inserter(unit_counts), [&](int units) { return units < hidden; });

  Candidates found;
  for (const int threads : kThreadCounts) {
    for (const int units : unit_counts) {
      for (const int sequences : kSequenceCounts) {
        Tiling tiling = {hidden,
                         static_cast<int>(task.problem.projection),
                         task.problem.training,
                         static_cast<int>(size_of(accumulator_of(task.problem.type))),
                         matrix_lanes_for(task.problem.type, task.device().portable),
                         threads,
                         units,
                         sequences};
        // The matrix units round every size up, and some hold each weight twice.
        if (tiling.matrix_lanes > 0 && !fits(tiling, task)) tiling.matrix_lanes = 0;
        if (!fits(tiling, task)) continue;
        const Strategy strategy = tiling.blocks() > 1 ? Strategy::grid : Strategy::block;
        if (!task.allows(strategy, {{"units", units}, {"sequences", sequences}, {"threads", threads}})) continue;
        const double cycles =
            pass_cycles(task, step_cycles(tiling, task), strategy, tiling.blocks(), waves_of(tiling, task));
        found.push_back(std::make_shared<TiledCandidate>(task, Offer{strategy, cycles, tiling.blocks()}, tiling));
      }
    }
  }
  return found;
}

std::string TiledCandidate::description() const {
  return text("the weights stay on chip, in ", counted(tiling.blocks(), "block"), " of ", tiling.threads,
              " threads for each ", counted(tiling.sequences, "sequence"),
              tiling.matrix_lanes > 0 ? ", on the matrix units" : "");
}

std::string TiledCandidate::settings() const {
  return text("units=", tiling.units, ",sequences=", tiling.sequences, ",threads=", tiling.threads);
}

std::vector<KernelSource> TiledCandidate::sources() const {
  const auto& [hidden, projection, saves, sum_bytes, matrix_lanes, threads, units, sequences] = tiling;
  return {recurrence_source(
      "portable", name_of(offer.strategy), task.problem, task.pass,
      "portable::Tiling" + braced({hidden, projection, saves, sum_bytes, matrix_lanes, threads, units, sequences}))};
}

LaunchShape launch_shape(const Tiling& tiling, const Task& task) {
  const bool grid = tiling.blocks() > 1;
  return {.blocks = launched_blocks(tiling.blocks(), tiling.sequences, grid, task),
          .planes = static_cast<unsigned>(task.problem.directions()),
          .threads = tiling.threads,
          .shared_bytes = products_of(tiling, task).back().shared_end(),
          .cooperative = grid};
}

}  // namespace recurra::gpu::portable

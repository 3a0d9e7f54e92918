// The phases of a step hardly overlap, so their costs add. The constants are a least-squares fit to the times of
// about 600 tilings on an H100, and three in four of those lie within 10% of the model.
#include "backends/gpu/step_cost.hpp"

#include <algorithm>
#include <cmath>

#include "backends/gpu/resident_room.hpp"

namespace recurra::gpu {
namespace {

constexpr double kMemoryEfficiency = 0.84;
constexpr double kKiB = 1024;

int a_quarter(int warps) { return parts_of(warps, kQuarters); }

// What does not stay in the cache from one step to the next. Each half of it keeps its own copy of what it reads.
double past_cache(double bytes, double share, const DeviceProperties& device) {
  return std::max(0.0, bytes - share * device.cache_bytes);
}

// `teams` run at once.
double multiply_cycles(const ProductTiling& product, int teams, const DeviceProperties& device) {
  const Tiling& tiling = product.tiling;
  const int warps = product.busy_warps();
  const double tile = 2.0 * kLanes * kLanes * kColumns * kQuarters / device.tensor_rate + (product.scaled ? 15 : 5.5);
  // A warp that has a quarter to itself cannot hide its own latency.
  const double tensor = (a_quarter(warps) * tile + (tiling.warps <= kQuarters ? 19 : 0)) * product.warp_tiles();
  const double stores = product.gathers() ? 39.0 * a_quarter(warps) * product.warp_height() : 0;

  const double occupancy = 1.0 * teams * tiling.blocks() / device.multiprocessors;
  const int readings = parts_of(product.column_tiles(), product.products_at_once());
  const double reads = warps * (14.3 * product.shared_tiles() + (21 + 7 * occupancy) * product.streamed_tiles());
  const double streamed = 1.0 * kTileBytes * warps * product.streamed_tiles() * tiling.blocks();
  return (tensor + stores) * product.column_tiles() + reads * readings +
         0.55 * past_cache(streamed, 0.4, device) / device.memory_rate + (product.scaled ? 99.0 * tiling.rounds() : 0);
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
    const int trips = parts_of(product.collected_pieces(), product.pieces_in_flight());
    return 900 + 250.0 * trips + 145.0 * product.collected_pieces();
  }
  const int trips = parts_of(product.sum_pieces() * product.addends(), tiling.warps * kLanes) *
                    parts_of(parts_of(tiling.blocks(), product.addends()), product.pieces_in_flight());
  const double bytes = 16.0 * product.ring_pieces() * teams;
  return 550 + 720.0 * trips + 90.0 * product.collected_pieces() +
         (0.33 * bytes + 0.43 * past_cache(2 * bytes, 0.33, device)) / kKiB;
}

double chain_cycles(const Tiling& tiling, const Problem& problem, const DeviceProperties& device, Pass pass,
                    int teams) {
  const CellCounts cell = counts_of(problem.cell);
  if (tiling.direct)
    return (pass == Pass::forward ? 140 : 220) + 1.4 * cell.gates * tiling.hidden + 12.0 * tiling.warps;

  const DockTiling dock = dock_of(tiling, cell, 0, pass == Pass::forward);
  double cycles = (problem.projection > 0 ? 1270 : 280) +
                  1.65 * a_quarter(tiling.warps) * tiling.sequences * tiling.groups * (dock.inputs + dock.outputs);
  for (const ProductTiling& product : products_of(tiling, problem, pass)) {
    cycles += multiply_cycles(product, teams, device);
    if (tiling.blocks() > 1)
      cycles += tiling.grid ? grid_exchange_cycles(product, teams, device) : cluster_exchange_cycles(product);
  }
  return cycles;
}

// That a step reads and writes for one sequence, apart from the weights.
double row_bytes(const Problem& problem, Pass pass) {
  const CellCounts cell = counts_of(problem.cell);
  const int values = pass == Pass::forward ? cell.gates + 1 + (problem.training ? cell.saved : 0)
                                           : cell.saved + 1 + (cell.reads_h ? 1 : 0) + 2 * cell.gates - cell.summed;
  return static_cast<double>(values * problem.hidden * size_of(problem.type));
}

// To start a product for each layer, and then the recurrence, which loads the weights.
double launch_cycles(const Choice& choice) { return 20000 + 10000.0 * choice.layers; }

}  // namespace

double resident_cycles(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass) {
  const DeviceProperties& device = hardware.properties;
  const auto wave = [&](int teams) {
    const double memory =
        row_bytes(problem, pass) * teams * tiling.sequences / (kMemoryEfficiency * device.memory_rate);
    // A step that is bound by memory still gains a little from a shorter chain.
    const double chain = chain_cycles(tiling, problem, device, pass, teams);
    return std::max(chain, memory + 0.05 * chain);
  };
  const Index tiles = divide_up(problem.batch, tiling.sequences) * problem.directions();
  const int at_once = teams_at_once(tiling, problem, hardware);
  const Index full_waves = tiles / at_once;
  const auto rest = static_cast<int>(tiles % at_once);
  return static_cast<double>(full_waves) * wave(at_once) + (rest > 0 ? wave(rest) : 0);
}

double stepwise_cycles(const Problem& problem, const Hardware& hardware, Pass pass) {
  const DeviceProperties& device = hardware.properties;
  const CellCounts cell = counts_of(problem.cell);
  const auto batch = static_cast<double>(problem.batch);
  const auto element = static_cast<double>(size_of(problem.type));
  const auto hidden = static_cast<double>(problem.hidden);
  const auto weights = hidden * static_cast<double>(cell.gates * problem.state_width() + problem.projection);

  const double rate = 0.75 * device.tensor_rate * device.multiprocessors * 2 / element;
  const double product = std::max(2 * weights * batch / rate, 1.4 * weights * element / device.memory_rate);
  // Beside the rows: the product's result and the carried state, and backward the biases' sums, each in and out.
  const double carried = 8.0 * (cell.gates + cell.states) + (pass == Pass::backward ? 12.0 * cell.gates : 0);
  const double cells = 0.95 * batch * (row_bytes(problem, pass) + hidden * carried) / device.memory_rate;
  const double misalignment = problem.hidden * size_of(problem.type) % 16 == 0 ? 1 : 1.15;
  const double launches = (problem.directions() + 1) * (problem.projection > 0 ? 2 : 1);
  // The host may be slower to launch than the device is to run.
  return std::max(launches * 10000, launches * 6000 + problem.directions() * (product + cells) * misalignment);
}

double layer_cycles(const Choice& choice, const Problem& problem) {
  const Index steps = choice.layers > 1 ? choice.window_steps : problem.steps;
  const auto launches = static_cast<double>(divide_up(problem.steps, steps) + choice.layers - 1);
  return launches * (static_cast<double>(steps) * choice.cycles + launch_cycles(choice)) / choice.layers;
}

// Long windows leave layers idle at both ends, and short ones take many launches.
Index best_window(const Choice& choice, const Problem& problem) {
  const double chain = static_cast<double>(problem.steps) * choice.cycles;
  return divide_up(problem.steps,
                   1 + static_cast<Index>(std::sqrt((choice.layers - 1) * chain / launch_cycles(choice))));
}

}  // namespace recurra::gpu

#include "backends/gpu/recurrence/mma/family.hpp"

#include <algorithm>
#include <cstdlib>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/recurrence/mma/cost.hpp"
#include "backends/gpu/recurrence/mma/occupancy.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::mma {
namespace {

// Short lists, so that nearby batch sizes share a compiled kernel.
constexpr std::array kGroupCounts = {1, 2, 3, 4, 6, 8};
constexpr std::array kSequenceCounts = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 18, 20, 24, 28, 32};
constexpr std::array kWarpCounts = {4, 8, 12};
constexpr int kGridWarps = 8;

Strategy strategy_of(const Tiling& tiling) {
  return tiling.grid ? Strategy::grid : (tiling.blocks() > 1 ? Strategy::cluster : Strategy::block);
}

// Whether the warps, groups and blocks divide sensibly.
bool is_even(const Tiling& tiling, const Task& task) {
  if (tiling.warps % tiling.groups != 0 || ceil_div(tiling.hidden_groups(), tiling.blocks()) != tiling.groups)
    return false;
  if (tiling.grid && (tiling.blocks() == 1 || tiling.warps != kGridWarps)) return false;
  // More than eight warps have fewer registers each, so where cells take rounds, they must save one.
  if (tiling.warps > 8 && 8 % tiling.groups == 0 && tiling.rounds() > 1 &&
      tiling.rounds() == ceil_div(tiling.sequences * tiling.groups, 8))
    return false;
  return tiling.sequences_a_round() * tiling.groups == tiling.warps ||
         std::ranges::any_of(products_of(tiling, task),
                             [&](const ProductTiling& product) { return product.busy_warps() > tiling.warps / 2; });
}

// Layers can overlap where one of them leaves SMs idle. The narrowest do that far better in the `warp` family.
void add_wavefronts(const Task& task, const Tiling& tiling, Candidates& found) {
  const Problem& problem = task.problem;
  if (problem.batch_kind == BatchKind::packed || tiling.grid || (tiling.direct && !task.request.window())) return;
  const Index teams = divide_up(problem.batch, tiling.sequences);
  for (int layers = 2; layers <= task.most_layers && layers * teams <= teams_at_once(tiling, task); ++layers) {
    const double step = step_cycles(tiling, task, layers * teams);
    const Index step_bytes =
        layers * problem.batch * counts_of(problem.cell).gates * problem.hidden * size_of(problem.type);
    const Index wanted = task.request.window().value_or(best_window(task, step, layers));
    const Index window = std::max<Index>(1, std::min({wanted, problem.steps, task.device().window_bytes / step_bytes}));
    const Offer offer = {strategy_of(tiling), wavefront_cycles(task, step, layers, window), tiling.blocks(), layers,
                         window};
    found.push_back(std::make_shared<TiledCandidate>(task, offer, tiling));
  }
}

// A wavefront's estimate is less sure than that of a layer alone, so it must promise the whole stack a clear gain. Its
// teams are never grids, and none has been timed against one.
void drop_doubtful_wavefronts(const Task& task, Candidates& found) {
  if (found.empty() || task.request.window()) return;
  const Offer alone = std::ranges::min(found, {}, [](const auto& each) {
                        return std::pair(each->offer.layers, each->offer.cycles);
                      })->offer;
  std::erase_if(found, [&](const auto& each) {
    const auto [stages, left_over] = std::div(static_cast<int>(task.problem.layers), each->offer.layers);
    const double cycles = stages * each->offer.cycles + left_over * alone.cycles;
    return each->offer.layers > 1 &&
           (alone.strategy == Strategy::grid || cycles >= 0.85 * alone.cycles * task.problem.layers);
  });
}

}  // namespace

Candidates candidates(const Task& task) {
  const Problem& problem = task.problem;
  const DeviceProperties& device = task.device();
  if (device.capability < 75 || problem.type == DataType::float64) return {};
  // Turing's tensor cores lack bfloat16, all of whose bits a scaled float16 holds.
  const bool scaled =
      problem.type == DataType::float32 || (problem.type == DataType::bfloat16 && device.capability < 80);
  const bool split = problem.type == DataType::float32 && !problem.tf32;

  Candidates found;
  const auto consider = [&](const Tiling& bare) {
    if (!task.allows(strategy_of(bare),
                     {{"groups", bare.groups}, {"sequences", bare.sequences}, {"warps", bare.warps}}))
      return;
    if (teams_at_once(bare, task) == 0 || !is_even(bare, task)) return;
    const std::optional<Tiling> tiling = place_weights(bare, task);
    if (!tiling) return;
    const Index tiles = divide_up(problem.batch, bare.sequences) * problem.directions();
    const double cycles = pack_cycles(task) + pass_cycles(task, step_cycles(*tiling, task, tiles), strategy_of(bare),
                                                          bare.blocks(), divide_up(tiles, teams_at_once(bare, task)));
    found.push_back(std::make_shared<TiledCandidate>(task, Offer{strategy_of(bare), cycles, bare.blocks()}, *tiling));
    add_wavefronts(task, *tiling, found);
  };
  const auto hidden = static_cast<int>(problem.hidden);
  const auto projection = static_cast<int>(problem.projection);
  for (const bool grid : {false, true}) {
    for (const int groups : kGroupCounts) {
      for (const int sequences : kSequenceCounts) {
        for (const int warps : kWarpCounts)
          consider({hidden, projection, problem.training, grid, false, scaled, split, groups, sequences, warps});
      }
    }
  }
  for (int warps = 1; warps <= kSubPartitions && hidden <= kLanes && projection == 0; warps *= 2) {
    consider({hidden, projection, problem.training, false, true, scaled, split, 1, warps, warps});
  }
  drop_doubtful_wavefronts(task, found);
  return found;
}

std::string TiledCandidate::description() const {
  const std::string overlap = offer.layers == 1 ? ""
                                                : text(", with ", offer.layers, " layers at once, ",
                                                       counted(offer.window_steps, "step"), " apart");
  return text(streams_weights(tiling, task) ? "part of the weights stays" : "the weights stay", " on chip, in ",
              counted(tiling.blocks(), "block"), " of ", counted(tiling.warps, "warp"), " for each ",
              counted(tiling.sequences, "sequence"), overlap);
}

std::string TiledCandidate::settings() const {
  return text("groups=", tiling.groups, ",sequences=", tiling.sequences, ",warps=", tiling.warps);
}

std::vector<KernelSource> TiledCandidate::sources() const {
  const auto& [hidden, projection, saves, grid, direct, scaled, split, groups, sequences, warps, burst, stages,
               registers, register_tiles, shared_tiles] = tiling;
  const std::string fields = braced({hidden, projection, saves, grid, direct, scaled, split, groups, sequences, warps,
                                     burst, stages, registers, register_tiles, shared_tiles});
  std::vector all = {
      recurrence_source("mma", name_of(offer.strategy), task.problem, task.pass, "mma::Tiling" + fields)};
  if (!direct)
    all.push_back(source("recurrence/mma/pack", "pack",
                         text("mma::Pack<", device_type(task.problem.type), ", ", scaled, ", ", tiling.halves(), ">")));
  return all;
}

}  // namespace recurra::gpu::mma

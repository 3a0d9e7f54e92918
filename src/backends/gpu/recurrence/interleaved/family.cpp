#include "backends/gpu/recurrence/interleaved/family.hpp"

#include <array>
#include <cmath>
#include <optional>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/recurrence/interleaved/cost.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::interleaved {
namespace {

// A short list, so that nearby batch sizes share a compiled kernel.
constexpr std::array kSequenceCounts = {1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 21, 24, 28, 32};
constexpr int kMostWarps = 8;
constexpr Index kWidestInput = 1024;  // that a producer's registers hold

// What a consumer thread needs beside its slabs, as the assembler's reports show. A test checks the suite for spills.
int working_registers(const Tiling& tiling) {
  return 64 + (tiling.scaled() ? (tiling.fused() ? 12 : 8) : 0) + (tiling.lots - 1) * (tiling.scaled() ? 8 : 6);
}

// Fills in the fields from Tiling::stages on. Nothing if an SM cannot hold the block.
std::optional<Tiling> place_weights(Tiling tiling, const Task& task) {
  const int registers = tiling.shifts_registers() ? kConsumerRegisters : register_limit(tiling.threads() / kLanes);
  const int slab_registers = tiling.slab_bytes() / kLanes / 4;
  const int room = registers - working_registers(tiling);
  // A slab that is read at each step needs a place to land.
  tiling.kept = tiling.slabs() * slab_registers <= room ? tiling.slabs() : (room - 16) / slab_registers;
  for (const int stages : {2 * kProducerWarps, kProducerWarps}) {
    tiling.stages = stages;
    if (tiling.shared_bytes() <= task.device().shared_bytes) return tiling;
  }
  return {};
}

// `stack` has the fields up to Tiling::layers.
void add_tilings(const Task& task, Tiling stack, Candidates& found) {
  for (stack.warps = 2; stack.warps <= kMostWarps; ++stack.warps) {
    const int blocks = stack.blocks();
    if (blocks < 2 || blocks > kMostBlocks || task.hardware.resident_clusters.at(blocks) == 0) continue;
    if (ceil_div(stack.team_warps(), blocks) != stack.warps) continue;
    if (stack.shifts_registers() && !task.device().shifts_registers) continue;
    for (const int sequences : kSequenceCounts) {
      if (!task.allows(Strategy::cluster, {{"sequences", sequences}, {"warps", stack.warps}, {"fused", stack.fused()}}))
        continue;
      const Index teams = divide_up(task.problem.batch, sequences) * stack.layers;
      if (stack.layers > 1 && teams > task.hardware.resident_clusters.at(blocks)) continue;
      stack.lots = ceil_div(sequences, kMostColumns);
      stack.columns = sequences / stack.lots;
      if (const std::optional<Tiling> tiling = place_weights(stack, task)) {
        const Offer offer = {Strategy::cluster, pass_cycles(*tiling, task), blocks, stack.layers, 0, stack.fused()};
        found.push_back(std::make_shared<TiledCandidate>(task, offer, *tiling));
      }
    }
  }
}

}  // namespace

Candidates candidates(const Task& task) {
  const Problem& problem = task.problem;
  const int gates = counts_of(problem.cell).gates;
  const bool is_rounded = size_of(problem.type) == 2 || (problem.type == DataType::float32 && problem.tf32);
  if (!task.is_forward() || !is_rounded || gates < 3 || problem.projection > 0) return {};
  if (problem.hidden > Index{kMostBlocks} * kMostWarps * kWarpUnits) return {};

  Candidates found;
  Tiling stack = {static_cast<int>(problem.hidden),
                  gates,
                  static_cast<int>(size_of(problem.type)),
                  problem.training,
                  std::isfinite(problem.cell_clip),
                  0,
                  1};
  add_tilings(task, stack, found);
  // Rows that start on two bytes cannot be copied in the background.
  const auto suits = [&](Index width) {
    return width > 0 && width <= kWidestInput && width * stack.element_bytes % 4 == 0;
  };
  if (!suits(task.input_width)) return found;
  stack.input = static_cast<int>(task.input_width);
  for (; stack.layers <= (suits(problem.hidden) ? task.most_layers : 1); ++stack.layers)
    add_tilings(task, stack, found);
  return found;
}

std::string TiledCandidate::description() const {
  return text("the weights stay on chip, in ", counted(tiling.blocks(), "block"), " of ", counted(tiling.warps, "warp"),
              " for each ", counted(tiling.sequences(), "sequence"), ", with interleaved gates",
              offer.layers > 1 ? text(", ", offer.layers, " layers at once") : "",
              offer.reads_input ? ", and the input product inside" : "");
}

std::string TiledCandidate::settings() const {
  return text("sequences=", tiling.sequences(), ",warps=", tiling.warps, ",fused=", int{tiling.fused()});
}

std::vector<KernelSource> TiledCandidate::sources() const {
  const auto& [hidden, gates, element_bytes, saves, clips, input, layers, warps, lots, columns, stages, kept] = tiling;
  const std::string whole =
      braced({hidden, gates, element_bytes, saves, clips, input, layers, warps, lots, columns, stages, kept});
  const std::string of_weights = braced({hidden, gates, element_bytes, 0, 0, input, std::min(layers, 2), warps});
  return {recurrence_source("interleaved", "interleaved", task.problem, task.pass, "interleaved::Tiling" + whole),
          source("recurrence/interleaved/pack", "pack_slabs",
                 text("interleaved::Pack<", device_type(task.problem.type), ", interleaved::Tiling", of_weights, ">"))};
}

}  // namespace recurra::gpu::interleaved

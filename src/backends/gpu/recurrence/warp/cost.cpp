#include "backends/gpu/recurrence/warp/cost.hpp"

#include <algorithm>

#include "backends/gpu/recurrence/cost.hpp"

namespace recurra::gpu::warp {
namespace {

constexpr int kMostThreads = 768;

int words(const Layout& layout) { return layout.value_bytes() / 4; }
int vector_registers(const Layout& layout) { return layout.tiling.rows * kVector * words(layout); }
int a_sub_partition(int threads) { return ceil_div(threads, kSubPartitions * kLanes); }

// These two are as the assembler's reports show. A producer needs no more than a cell.
int cell_registers(const Layout& layout) {
  return std::max(56, 24 + (8 + layout.slots.inputs + layout.slots.outputs * (layout.forward ? 1 : 2)) * words(layout));
}
int product_registers(const Layout& layout) {
  const int landing = layout.tiling.kept < layout.vectors() ? vector_registers(layout) : 0;
  return 12 + 12 * words(layout) + landing + layout.tiling.kept * vector_registers(layout);
}

// With as many vectors in registers as the limit allows.
std::optional<Layout> keeping_most(Layout layout, int limit, const Task& task) {
  for (layout.tiling.kept = layout.vectors(); layout.tiling.kept > 0 && product_registers(layout) > limit;)
    --layout.tiling.kept;
  layout.tiling.burst = 8;
  if (layout.shared_bytes() > task.device().shared_bytes) layout.tiling.burst = 4;
  const bool fits = layout.threads() <= kMostThreads && product_registers(layout) <= limit &&
                    layout.shared_bytes() <= task.device().shared_bytes;
  return fits ? std::optional(layout) : std::nullopt;
}

// Of the whole batch.
double tick_cycles(const Layout& layout, const Task& task) {
  const Constants& k = task.constants();
  const DeviceProperties& device = task.device();
  const Tiling& tiling = layout.tiling;
  const bool wide = layout.value_bytes() == 8;
  const double fma = kSubPartitions * kLanes / device.float_rate * (wide ? device.float64_slowness : 1);
  const int warps = layout.product_threads() / kLanes;

  // Bound by the FMAs of a sub-partition, by their latency, or by shared memory.
  const auto product = [&](int first, int count) {
    if (count == 0) return 0.0;
    const int spilled = std::clamp(first + count - tiling.kept, 0, count);
    const double issue = a_sub_partition(layout.product_threads()) * count * (kVector * tiling.rows * fma + 1);
    const double reads =
        warps * words(layout) * (2.0 * count + (wide ? 4 : 3) * spilled * tiling.rows + layout.padded_rows());
    return std::max({issue, reads, 4.0 * words(layout) * kVector * count}) +
           (wide ? 0.5 : 0.22) * std::min(issue, reads);
  };
  const double recurrent = product(0, layout.recurrent_vectors());
  const double feed = product(layout.recurrent_vectors(), layout.feed_vectors());

  const Slots slots = layout.slots;
  const int outputs = layout.forward ? layout.gates : 1;
  const int cell_warps = layout.cell_threads() / kLanes;
  const double sums = tiling.splits * (1.8 * fma + 2.2 * outputs * words(layout) * cell_warps);
  const double work = (layout.forward ? 14.0 * layout.gates + 16 : 10.0 * layout.gates + 16) * (wide ? 2 * fma : 1);
  const double latency =
      (layout.forward ? (tiling.fast ? 60 + 20.0 * layout.gates : 80 + 28.0 * layout.gates) : 50) * (wide ? 3.5 : 1);
  const double cell = sums + std::max(latency, work * a_sub_partition(layout.cells()));

  // The producers' instructions hold up the others' reads of shared memory. The cells hand x over a run at a time.
  const auto pieces = [&](int elements) {
    const int bytes = elements * layout.element_bytes;
    return bytes / (bytes % 16 == 0 ? 16.0 : (bytes % 4 == 0 ? 4 : 2)) / kLanes;
  };
  const int runs = std::max(0, ceil_div(tiling.input, tiling.hidden) - 1);
  const int staged = (tiling.input > 0 ? 0 : slots.inputs) + slots.outputs;
  const double moving = (layout.forward ? k.warp_forward_piece : k.warp_backward_piece) *
                            (tiling.layers * staged * pieces(tiling.hidden) + pieces(tiling.input)) +
                        layout.relayed_bytes() / 48.0 + k.warp_run * runs + (feed > 0 ? sums : 0);
  const double chain = k.warp_tick + recurrent + moving + std::max(cell, k.warp_feed * feed + 72) + 0.17 * feed;

  // Blocks that share an SM hide each other's waits.
  const Index blocks = divide_up(task.problem.batch * task.problem.directions(), device.multiprocessors);
  const int registers = tiling.product_registers > 0 ? register_limit(layout.threads() / kLanes)
                                                     : std::max(cell_registers(layout), product_registers(layout)) + 16;
  const int warps_that_fit = std::min(48, kSubPartitions * (kSubPartitionRegisters / registers));
  const int room = std::max(
      1, std::min(warps_that_fit * kLanes / layout.threads(), device.shared_bytes / (layout.shared_bytes() + 1024)));
  const double busy = (recurrent + feed) * warps / (kSubPartitions * a_sub_partition(layout.product_threads())) +
                      (work + 30 + 5.0 * (slots.inputs + slots.outputs) + sums) * cell_warps / kSubPartitions + moving;
  const auto wave = [&](Index together) {
    return together <= 1 ? chain * together
                         : std::max(chain + k.warp_shared_wait * busy * (together - 1), k.warp_busy * busy * together);
  };
  const Index waves = blocks / room;
  return waves * wave(room) + wave(blocks % room);
}

// Forward, the lanes of a warp read their weights from different rows, which the cache serves one at a time.
double start_cycles(const Layout& layout, const Task& task) {
  const Constants& k = task.constants();
  const Tiling& tiling = layout.tiling;
  const bool whole_vectors = tiling.hidden % kVector == 0 && tiling.input % kVector == 0;
  const double a_weight = layout.forward ? (whole_vectors ? 0.2 : 0.8) : layout.value_bytes() / 24.0;
  const int weights = layout.product_threads() * layout.vectors() * tiling.rows * kVector;
  const Index blocks = divide_up(task.problem.batch * task.problem.directions(), task.device().multiprocessors);
  return k.warp_launch + static_cast<double>(blocks) * a_weight * weights;
}

}  // namespace

std::optional<Layout> place_weights(Layout layout, const Task& task) {
  const int cells = static_cast<int>(round_up(cell_registers(layout), 8));
  const int limit = register_limit(layout.threads() / kLanes);
  if (cells > limit) return {};
  const std::optional<Layout> plain = keeping_most(layout, limit, task);
  if ((plain && plain->tiling.kept == layout.vectors()) || !task.device().shifts_registers) return plain;

  layout.tiling.other_registers = cells;
  const int at_launch = register_limit(layout.threads() / kLanes);
  const int raised =
      std::min(248, (at_launch * layout.threads() - cells * (layout.threads() - layout.product_threads())) /
                        layout.product_threads() / 8 * 8);
  if (cells > at_launch || raised <= std::max(at_launch, limit)) return plain;
  layout.tiling.product_registers = raised;
  const std::optional<Layout> shifted = keeping_most(layout, raised, task);
  return shifted && (!plain || shifted->tiling.kept > plain->tiling.kept) ? shifted : plain;
}

double pass_cycles(const Layout& layout, const Task& task) {
  const Tiling& tiling = layout.tiling;
  const Index ticks =
      task.problem.steps + 2 + Index{kLag} * (layout.levels() - 1) + Index{2} * tiling.burst * (tiling.blocks - 1);
  // At a small batch cuDNN's TF32 mode does not round the recurrent product either, which is worth a tenth of the time.
  const bool finer = task.problem.type == DataType::float32 && task.problem.tf32 && task.problem.batch <= 32;
  return static_cast<double>(ticks) * tick_cycles(layout, task) / (finer ? 1.1 : 1) + start_cycles(layout, task) +
         (tiling.input > 0 ? 0 : input_gemm_cycles(task, task.input_width));
}

}  // namespace recurra::gpu::warp

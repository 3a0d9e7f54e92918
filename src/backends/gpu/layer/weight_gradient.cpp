#include "backends/gpu/layer/weight_gradient.hpp"

#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {
namespace {

// Two tiles for each SM.
Index runs_that_fill(Index height, Index width, int multiprocessors) {
  constexpr Index library_tile = 128;
  return 2 * Index{multiprocessors} / (divide_up(height, library_tile) * divide_up(width, library_tile));
}

// For each of the chunks.
Index count_runs(Index rows, Index chunks, Index height, Index width, DataType type, int multiprocessors) {
  constexpr Index shortest = 256;
  constexpr Index most = 256;
  // The library's 32-bit GEMMs keep their operands in the cache only over runs of about this length.
  constexpr Index cached = 2500;
  const Index wanted = std::max(runs_that_fill(height, width, multiprocessors), size_of(type) > 2 ? rows / cached : 0);
  // The parts take an eighth of the memory of the gradients that they are made from, or a few megabytes.
  const Index bytes = std::max(chunks * rows * height * size_of(type) / 8, Index{24} << 20);
  const Index affordable = bytes / (height * width * size_of(accumulator_of(type)));
  const Index limit = std::max<Index>(1, std::min({wanted, affordable, rows / shortest, most}));
  // A divisor saves a GEMM.
  for (Index runs = limit; 3 * runs >= 2 * limit; --runs) {
    if (rows % runs == 0) return runs;
  }
  return limit;
}

}  // namespace

WeightGradient::WeightGradient(Runtime& runtime, const Problem& problem, Index height, Index width, Term main,
                               Term extra, bool by_windows, Beside beside)
    : runtime_(runtime),
      aligned_(runtime, problem, Pass::backward, main.rows, width),
      main_(main),
      height_(height),
      width_(width),
      element_bytes_(size_of(problem.type)),
      part_bytes_(round_up(height * aligned_.width() * size_of(accumulator_of(problem.type)), 16)) {
  if (height == 0 || width == 0) return;
  const DeviceProperties& device = runtime.properties();
  const auto is_small = [&](Index rows) { return !by_windows && Sums::takes_product(device, height, width, rows); };
  const Index chunks = aligned_.chunks();
  if (!is_small(main.rows + extra.rows)) {
    runs_ = count_runs(main.rows / chunks, chunks, height, width, problem.type, device.multiprocessors);
    constexpr Index waiting_bytes = 4 << 20;  // every matrix of every layer has its own parts
    if (by_windows) runs_ = std::clamp<Index>(waiting_bytes / part_bytes_, 1, runs_);
    // Runs that only serve to fill the device can be half as many, if the directions share a launch.
    const bool halves = (runs_ % 2 == 0 || runs_ > 8) && runs_ <= runs_that_fill(height, width, device.multiprocessors);
    if (beside != Beside::nothing && halves && has_coarse_operands(problem, device) && extra.rows == 0 &&
        !aligned_.copies() && is_small(main.rows % (runs_ / 2))) {
      beside_ = beside;
      runs_ /= 2;
    }
    chunk_rows_ = main.rows / chunks / runs_ * runs_;
  }
  const bool has_parts = runs_ != 1 || directions() > 1 || aligned_.copies() || by_windows;
  Term tail = {main.rows - chunks * chunk_rows_, main.left_stride, main.right_stride};
  if (has_parts && is_small(tail.rows)) small_tail_ = std::exchange(tail, {});
  if (has_parts && is_small(extra.rows)) small_extra_ = std::exchange(extra, {});

  Gemms gemms(runtime, problem, Pass::backward);
  const auto shape_of = [&](const Term& term, Index columns) -> GemmShape {
    return {height, columns, term.rows, transposed(term.left_stride), as_stored(term.right_stride), aligned_.width()};
  };
  if (runs_ > 0) {
    const Term run = {chunk_rows_ / runs_, main.left_stride, aligned_.copies() ? aligned_.width() : main.right_stride};
    const Index part = part_bytes_ / size_of(accumulator_of(problem.type));
    GemmShape shape = shape_of(run, aligned_.width());
    if (beside_ == Beside::both) {
      // The runs take the rows in turn, which puts every run of either direction half a row after the one before.
      shape = shape_of({run.rows, runs_ * run.left_stride, runs_ * run.right_stride}, width);
      shape.repeats = {2 * runs_, run.left_stride / 2, run.right_stride / 2, part};
    } else {
      shape.m *= directions();
      if (runs_ > 1)
        shape.repeats = {runs_, run.rows * run.left_stride, run.rows * run.right_stride, directions() * part};
    }
    body_ = gemms.plan(shape, has_parts);
  }
  tail_ = gemms.plan(shape_of(tail, width), has_parts);
  extra_ = gemms.plan(shape_of(extra, width), has_parts);
  if (has_parts) {
    add_parts_ = &load_kernel(runtime, add_parts_source(problem.type));
    arena_.take(by_windows ? 0 : parts_bytes());
  }
  if (aligned_.copies()) padded_chunk_ = arena_.take(chunk_rows_ * aligned_.width() * element_bytes_);
  library_workspace_ = arena_.take(gemms.workspace_bytes());
}

void WeightGradient::run(Operands main, Operands extra, std::array<void*, 2> results, Sums& sums) const {
  if ((results[0] == nullptr && results[1] == nullptr) || height_ * width_ == 0) return;
  const bool has_parts = add_parts_ != nullptr;
  void* workspace = sums.borrow(workspace_bytes(), has_parts ? parts_bytes() : 0);
  void* parts = has_parts ? workspace : results[0];
  if (!body_ && !has_parts) runtime_.zero(parts, height_ * width_ * element_bytes_, sums.stream());
  add(main, parts, true, workspace, sums.stream());
  if (extra_ && extra.right != nullptr)
    extra_->run(extra.left, extra.right, parts, true, advance(workspace, library_workspace_), sums.stream());

  for (int direction = 0; has_parts && direction < directions(); ++direction) {
    if (results.at(direction) == nullptr) continue;
    MatrixSum sum = sum_of(advance(parts, direction * part_bytes_), results.at(direction));
    sum.products[0] = product_of(small_tail_, main, main_.rows - small_tail_.rows, direction);
    sum.products[1] = product_of(small_extra_, extra, 0, direction);
    sums.add(sum);
  }
}

SmallProduct WeightGradient::product_of(const Term& term, Operands operands, Index first_row, int direction) const {
  const Index left = beside_ == Beside::both ? term.left_stride / 2 : height_;
  const Index right = beside_ == Beside::both ? term.right_stride / 2 : 0;
  return {.left = advance(operands.left, (first_row * term.left_stride + direction * left) * element_bytes_),
          .right = advance(operands.right, (first_row * term.right_stride + direction * right) * element_bytes_),
          .depth = operands.right == nullptr ? 0 : static_cast<int>(term.rows),
          .left_row_step = 1,
          .left_depth_step = static_cast<int>(term.left_stride),
          .right_depth_step = static_cast<int>(term.right_stride)};
}

void WeightGradient::add(Operands main, void* parts, bool is_first, void* workspace, void* stream) const {
  void* library = advance(workspace, library_workspace_);
  for (Index chunk = 0; body_ && chunk < aligned_.chunks(); ++chunk) {
    void* copy = advance(workspace, padded_chunk_);
    if (aligned_.copies()) aligned_.pad(main.right, main_.right_stride, copy, chunk_rows_, stream);
    body_->run(main.left, aligned_.copies() ? copy : main.right, parts, chunk > 0 || !is_first, library, stream);
    main = {advance(main.left, chunk_rows_ * main_.left_stride * element_bytes_),
            advance(main.right, chunk_rows_ * main_.right_stride * element_bytes_)};
  }
  if (tail_) tail_->run(main.left, main.right, parts, true, library, stream);
}

void WeightGradient::finish(const void* parts, void* result, void* stream) const {
  if (add_parts_ == nullptr) return;
  Sums sums(*add_parts_, stream);
  sums.add(sum_of(parts, result));
  sums.launch();
}

MatrixSum WeightGradient::sum_of(const void* parts, void* result) const {
  return {.result = result,
          .height = static_cast<int>(height_),
          .width = static_cast<int>(width_),
          .parts = parts,
          .part_bytes = directions() * part_bytes_,
          .part_stride = static_cast<int>(aligned_.width()),
          .count = static_cast<int>(runs_),
          .products = {}};
}

}  // namespace recurra::gpu

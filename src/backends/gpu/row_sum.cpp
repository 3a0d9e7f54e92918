#include "backends/gpu/row_sum.hpp"

#include "backends/gpu/kernel_sources.hpp"

namespace recurra::gpu {
namespace {

Index count_runs(Index rows, Index height, Index width, DataType type, int multiprocessors) {
  constexpr Index library_tile = 128;
  constexpr Index shortest = 256;
  constexpr Index most = 256;
  // The library's 32-bit products keep their operands in the cache only over runs of about this length.
  constexpr Index cached = 2500;
  const Index tiles = divide_up(height, library_tile) * divide_up(width, library_tile);
  const Index wanted = std::max(2 * Index{multiprocessors} / tiles, size_of(type) > 2 ? rows / cached : 0);
  // The parts take at most an eighth of the memory of the gradients that they are made from.
  const Index affordable = rows * size_of(type) / (8 * width * size_of(accumulator_of(type)));
  const Index limit = std::max<Index>(1, std::min({wanted, affordable, rows / shortest, most}));
  // A divisor saves a product.
  for (Index runs = limit; 3 * runs >= 2 * limit; --runs) {
    if (rows % runs == 0) return runs;
  }
  return limit;
}

}  // namespace

RowSum::RowSum(Runtime& runtime, const Problem& problem, Index height, Index width, Term main, Term extra)
    : runtime_(runtime),
      elements_(height * width),
      element_bytes_(size_of(problem.type)),
      part_bytes_(round_up(elements_ * size_of(accumulator_of(problem.type)), 16)) {
  if (elements_ == 0) return;
  runs_ = count_runs(main.rows, height, width, problem.type, runtime.properties().multiprocessors);
  const Index length = main.rows / runs_;
  left_tail_ = runs_ * length * main.left_stride * element_bytes_;
  right_tail_ = runs_ * length * main.right_stride * element_bytes_;

  Products products(runtime, problem);
  const auto plan = [&](const Term& term, Index rows, Index count) {
    ProductShape shape = {height, width, rows, transposed(term.left_stride), as_stored(term.right_stride), width};
    if (count > 1) {
      shape.repeats = {count, rows * term.left_stride, rows * term.right_stride,
                       part_bytes_ / size_of(accumulator_of(problem.type))};
    }
    return products.plan(shape, runs_ > 1);
  };
  body_ = plan(main, length, runs_);
  tail_ = plan(main, main.rows % runs_, 1);
  extra_ = plan(extra, extra.rows, 1);
  if (runs_ > 1) {
    add_parts_ = &load_kernel(runtime, add_parts_source(problem.type));
    arena_.take(runs_ * part_bytes_);
  }
  library_workspace_ = arena_.take(products.workspace_bytes());
}

void RowSum::run(Operands main, Operands extra, void* result, void* workspace, void* stream) const {
  if (result == nullptr || elements_ == 0) return;
  void* first_part = add_parts_ != nullptr ? workspace : result;
  void* library = advance(workspace, library_workspace_);
  if (body_) {
    body_->run(main.left, main.right, first_part, false, library, stream);
  } else {
    runtime_.zero(result, elements_ * element_bytes_, stream);
  }
  if (tail_)
    tail_->run(advance(main.left, left_tail_), advance(main.right, right_tail_), first_part, true, library, stream);
  if (extra_ && extra.right != nullptr) extra_->run(extra.left, extra.right, first_part, true, library, stream);
  if (add_parts_ != nullptr) {
    const AddPartsArguments arguments = {first_part, result, elements_, part_bytes_, static_cast<int>(runs_)};
    add_parts_->launch(plain_shape(elements_), &arguments, stream);
  }
}

}  // namespace recurra::gpu

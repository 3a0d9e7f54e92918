// A cell of any size: the library's GEMMs for each stage of each step, and a launch of the cell between them.
#include <bit>

#include "backends/gpu/scan/launching.hpp"
#include "backends/gpu/support/launching.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::scan {
namespace {

constexpr int kPackedChunk = 64;

// Sixteen bits, if every matrix has them.
Stored operand_of(const Setting& setting) {
  std::set<Stored> types;
  for (const ProductStage& stage : setting.lowered.stages) {
    for (const Product& product : stage.products) types.insert(setting.problem.leaves[product.leaf]);
  }
  const bool narrow = types == std::set{Stored::float16} || types == std::set{Stored::bfloat16};
  return narrow && setting.problem.precision != ScanPrecision::float64 ? *types.begin() : real_of(setting.problem);
}

DataType data_type(Stored stored) {
  if (stored == Stored::float16) return DataType::float16;
  if (stored == Stored::bfloat16) return DataType::bfloat16;
  return stored == Stored::float64 ? DataType::float64 : DataType::float32;
}

class Stepwise final : public Runner {
 public:
  Stepwise(Runtime& runtime, const cell::Program& program, const Setting& setting, std::string reason)
      : Runner(runtime, program, setting.problem), reason_(std::move(reason)), operand_(operand_of(setting)) {
    const Lowered& lowered = setting.lowered;
    const Schedule schedule(lowered, Keeping::memory);
    Seating seating = {lowered.widest(), 1, setting.shuffles(), operand_};
    if (lowered.meets())
      seating.threads = std::clamp(static_cast<int>(std::bit_ceil<unsigned>(seating.threads)), 32, 512);
    const int threads = lowered.meets() ? std::max(seating.threads, 128) : 128;
    shape_ = {
        .blocks = narrow<unsigned>(divide_up(problem_.batch * seating.threads, threads), "a cell's count of blocks"),
        .threads = threads,
        .shared_bytes = (threads + lowered.totals * threads / 32) * setting.real_bytes()};
    for (const ProductStage& stage : lowered.stages) {
      seating.stages.push_back({operand_width_, result_width_, 1});
      operand_width_ = narrow<int>(Index{operand_width_} + stage.operand_width, "the depth of a cell's products");
      result_width_ = narrow<int>(Index{result_width_} + stage.result_width, "the width of a cell's products");
    }
    // The last block's threads may have sequences past the batch.
    const Index rows = divide_up(Index{shape_.blocks} * threads, seating.threads);
    kept_ = take_kept(lowered, schedule, seating.threads, shape_);
    board_ = arena_.take(rows * lowered.board_width * setting.real_bytes());
    operands_ = arena_.take(rows * operand_width_ * size_of(data_type(operand_)));
    results_ = arena_.take(rows * result_width_ * setting.real_bytes());
    plan_gemms(lowered, seating);

    std::vector<KernelSource> sources = {
        cell_source("stepwise",
                    text("Stepwise<scan::Cell, ",
                         listed(std::array{threads, lowered.board_width, operand_width_, result_width_}), ">"),
                    cell_text(lowered, schedule, problem_, seating))};
    if (!lowered.stages.empty())
      sources.push_back(source("scan/pack", "scan_pack_rows", text("scan::PackRows<", device_type(operand_), ">")));
    kernels_ = load_kernels(runtime, sources);
  }

  [[nodiscard]] std::string_view strategy() const override { return name_of(Strategy::stepwise); }
  [[nodiscard]] std::string explain() const override {
    Index gemms = 0;
    for (const std::vector<Multiplication>& stage : stages_) gemms += std::ssize(stage);
    return text(reason_, "; each step takes ", counted(gemms, "GEMM"), " in ", counted(std::ssize(stages_), "stage"));
  }
  [[nodiscard]] bool works_in_place() const override { return false; }

 private:
  struct Multiplication {
    std::shared_ptr<const Gemm> gemm;
    Index a, b, c;  // in the workspace
  };

  // How many products from the first on are alike and evenly spaced, as heads are.
  static std::size_t count_alike(std::span<const Product> products) {
    std::size_t count = 1;
    while (count < products.size() && products[count].depth == products[0].depth &&
           products[count].rows == products[0].rows && products[1].operand_at >= products[0].operand_at &&
           products[count].operand_at - products[count - 1].operand_at ==
               products[1].operand_at - products[0].operand_at)
      ++count;
    return count;
  }

  void plan_gemms(const Lowered& lowered, const Seating& seating) {
    const DataType type = data_type(operand_);
    const DataType real = data_type(real_of(problem_));
    Index gemm_bytes = 0;
    for (std::size_t i = 0; i < lowered.stages.size(); ++i) {
      stages_.emplace_back();
      for (std::span products = lowered.stages[i].products; !products.empty();) {
        const std::span alike = products.first(count_alike(products));
        products = products.subspan(alike.size());
        const Product& first = alike.front();
        const Index pitch = round_up(first.depth, 8);
        const Index matrix = first.rows * pitch;
        const Index weights = arena_.take(std::ssize(alike) * matrix * size_of(type));
        for (Index j = 0; j < std::ssize(alike); ++j)
          add_matrix(alike[j], kPackedChunk, weights + j * matrix * size_of(type));
        GemmShape shape = {problem_.batch,    first.rows,    first.depth, as_stored(operand_width_),
                           transposed(pitch), result_width_, type,        real};
        shape.tf32 =
            type == DataType::float32 && problem_.precision == ScanPrecision::ten_bits && runtime_.properties().tf32;
        shape.of_gradients = true;
        if (alike.size() > 1)
          shape.repeats = {std::ssize(alike), alike[1].operand_at - first.operand_at, matrix,
                           alike[1].result_at - first.result_at};
        stages_.back().push_back(
            {runtime_.plan(shape), operands_ + (seating.stages[i].operands_at + first.operand_at) * size_of(type),
             weights, results_ + (seating.stages[i].results_at + first.result_at) * size_of(real)});
        gemm_bytes = std::max(gemm_bytes, stages_.back().back().gemm->workspace_bytes());
      }
    }
    gemms_ = arena_.take(gemm_bytes);
  }

  void launch(const ScanCall& call, AllArguments& arguments) const override {
    const auto at = [&](Index offset) { return advance(call.workspace, offset); };
    arguments.kept = at(kept_);
    arguments.board = at(board_);
    arguments.operands = at(operands_);
    arguments.results = at(results_);
    pack(*kernels_.back(), call);
    for (; arguments.step < arguments.steps; ++arguments.step) {
      if (stages_.empty()) kernels_.front()->launch(shape_, &arguments, call.stream);
      for (const std::vector<Multiplication>& stage : stages_) {
        kernels_.front()->launch(shape_, &arguments, call.stream);
        for (const auto& [gemm, a, b, c] : stage) gemm->run(at(a), at(b), at(c), false, at(gemms_), call.stream);
        ++arguments.segment;
      }
      arguments.segment = 0;
    }
    kernels_.front()->launch(shape_, &arguments, call.stream);
  }

  std::string reason_;
  Stored operand_;
  LaunchShape shape_;
  int operand_width_ = 0, result_width_ = 0;
  Index kept_ = 0, board_ = 0, operands_ = 0, results_ = 0, gemms_ = 0;
  std::vector<std::vector<Multiplication>> stages_;
  std::vector<const Kernel*> kernels_;
};

}  // namespace

std::unique_ptr<Scan> make_stepwise(Runtime& runtime, const cell::Program& program, const Setting& setting,
                                    const std::string& reason) {
  return std::make_unique<Stepwise>(runtime, program, setting, reason);
}

}  // namespace recurra::gpu::scan

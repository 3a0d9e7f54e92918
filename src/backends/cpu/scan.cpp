#include "backends/cpu/scan.hpp"

#include "backends/cpu/choice.hpp"
#include "backends/cpu/schedule.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/tensor.hpp"
#include "backends/cpu/threads.hpp"
#include "backends/cpu/walk.hpp"
#include "core/limits.hpp"

namespace recurra::cpu {
namespace {

using cell::Op;

constexpr Index kGroup = 48;            // the most sequences that step together
constexpr Index kCachedNumbers = 6000;  // that a stage may work on within the first-level cache

// The right side of a program's products. Two of them with the same matrix share it.
template <class Real>
class Matrix {
 public:
  Matrix(const Kernels<Real>& kernels, Index leaf, bool transposed, Index depth, Index width)
      : kernels_(kernels), leaf_(leaf), transposed_(transposed), depth_(depth), width_(width) {}

  [[nodiscard]] bool serves(const Action& product) const {
    return product.leaf == leaf_ && (product.instruction->op == Op::product_transposed) == transposed_;
  }
  [[nodiscard]] Index leaf() const { return leaf_; }
  [[nodiscard]] Index size() const { return depth_ * width_; }
  // Packing costs about what it saves over so many rows.
  [[nodiscard]] bool packs(const Batch& batch) const {
    return batch.rows() + batch.steps() > std::clamp<Index>(depth_ / 8, 2, 64) * kernels_.lanes / 16;
  }
  [[nodiscard]] Rows<Real> place(Region& region, const Batch& batch) const {
    return packs(batch) ? region.rows<Real>(divide_up(width_, kernels_.lanes), depth_ * kernels_.lanes) : Rows<Real>{};
  }
  [[nodiscard]] Range share(Index member, Index members) const {
    return Range{0, width_}.part(member, members, kernels_.lanes);
  }

  void pack(std::span<const Operand> operands, Range range, Rows<Real> columns) const {
    if (columns.data == nullptr || range.size() == 0) {
      return;
    }
    const Operand given = oriented(operands);
    if (given.inner == 1) {
      return kernels_.native.pack(block(given, range), columns.from(range.first / kernels_.lanes, 0));
    }
    range.for_each_piece(kernels_.lanes, [&](Range vector) {
      kernels_.native.transpose(block(given, vector), {columns[vector.first / kernels_.lanes], kernels_.lanes});
    });
  }

  void multiply(std::span<const Operand> operands, Rows<Real> columns, Product<Real> product, Range range) const {
    const Rows<Real> out = product.out;
    product.out = out.from(0, range.first);
    if (columns.data != nullptr) {
      return kernels_.plain.multiply(product, columns.from(range.first / kernels_.lanes, 0),
                                     divide_up(range.size(), kernels_.lanes), depth_);
    }
    const Operand given = oriented(operands);
    if (given.inner == 1) {
      return kernels_.native.multiply_back_in_place(product, block(given, range));
    }
    range.for_each_piece(kernels_.lanes, [&](Range vector) {
      kernels_.native.multiply_in_place({product.left, product.rows, {}, out.from(0, vector.first)},
                                        block(given, vector));
    });
  }

 private:
  [[nodiscard]] Operand oriented(std::span<const Operand> operands) const {
    const auto [data, outer, inner] = operands[leaf_];
    return transposed_ ? Operand{data, inner, outer} : Operand{data, outer, inner};
  }

  // Some columns, in whichever orientation their numbers are adjacent.
  [[nodiscard]] Block block(const Operand& given, Range range) const {
    const Real* first = static_cast<const Real*>(given.data) + range.first * given.inner;
    return given.inner == 1 ? Block{first, given.outer, depth_, range.size()}
                            : Block{first, given.inner, range.size(), depth_};
  }

  const Kernels<Real>& kernels_;
  Index leaf_;
  bool transposed_;
  Index depth_, width_;
};

template <class Real>
class Interpreter final : public Scan {
 public:
  Interpreter(const cell::Program& program, const char* name, const Kernels<Real>& kernels)
      : schedule_(program),
        name_(name),
        kernels_(kernels),
        together_(
            std::clamp<Index>(kCachedNumbers / (schedule_.sizes[kTemporary] + schedule_.sizes[kOwn]), 1, kGroup)) {
    for (const Schedule::Stage& stage : schedule_.stages) {
      for (const Action& product : stage.products) {
        const auto found = std::ranges::find_if(matrices_, [&](const auto& matrix) { return matrix.serves(product); });
        matrix_of_.push_back(found - matrices_.begin());
        if (found == matrices_.end()) {
          matrices_.emplace_back(kernels_, product.leaf, product.instruction->op == Op::product_transposed,
                                 product.widths[0], product.instruction->width);
        }
        multiplied_ += matrices_[matrix_of_.back()].size();
      }
      for (const Action& action : stage.actions) {
        computed_ += action.instruction->width;
      }
    }
  }

  [[nodiscard]] const char* instruction_set() const override { return name_; }

  [[nodiscard]] std::string explain(const Batch& batch, int threads) const override {
    const Sharing sharing = share(batch, threads);
    const std::size_t stages = schedule_.stages.size();
    return text(matrix_of_.size(), matrix_of_.size() == 1 ? " product in " : " products in ", stages,
                stages == 1 ? " stage; " : " stages; ",
                sharing.threads == 1
                    ? "one thread"
                    : text(sharing.threads, " threads share the ", sharing.team ? "products" : "batch"));
  }

  [[nodiscard]] Index workspace_bytes(const Batch& batch, int threads) const override {
    Region region(nullptr);
    lay_out(region, batch, threads, 0);
    for (const Matrix<Real>& matrix : matrices_) {
      static_cast<void>(matrix.place(region, batch));
    }
    return region.size();
  }

  // A stage loads before it stores.
  [[nodiscard]] bool may_overwrite(Index leaf, Index output) const override {
    bool is_stored = false;
    for (const Schedule::Stage& stage : schedule_.stages) {
      if (is_stored && std::ranges::count(stage.actions, leaf, &Action::leaf) > 0) {
        return false;
      }
      is_stored = is_stored || std::ranges::count(stage.outputs, output, &Move::result) > 0;
    }
    return true;
  }

  void run(const ScanCall& call, void* workspace) const override {
    check_call(call);
    Region region(workspace);
    Index* const ranking = lay_out(region, *call.batch, call.threads, 0).ranking;
    if (call.batch->kind() == BatchKind::padded) {
      rank_by_length(*call.batch, ranking);
    }
    const Sharing sharing = share(*call.batch, call.threads);
    run_on_threads(sharing.threads, [&](Thread thread) { Member(*this, call, workspace, thread, sharing.team).run(); });
  }

 private:
  struct Sharing {
    int threads;
    bool team;  // all take every sequence, and part of each product
  };
  struct Buffers {
    Index* ranking;
    std::array<Rows<Real>, kAreas> areas;
    Rows<Real> first_products;  // those of thread 0, which serve a team
  };
  class Member;

  void check_call(const ScanCall& call) const {
    const cell::Program& program = schedule_.program;
    check_range("the number of threads", call.threads, 1, kMaxThreads);
    if (call.operands.size() != program.leaves().size() ||
        call.results.size() != program.outputs().size() + program.updates().size()) {
      fail(ErrorKind::invalid_argument, "got ", call.operands.size(), " operands and ", call.results.size(),
           " results, which do not fit this cell");
    }
    if (call.batch->kind() == BatchKind::packed || call.batch->device_lengths() != nullptr) {
      fail(ErrorKind::unsupported, "a cell program takes a dense batch, or a padded one with its lengths on the host");
    }
    for (const Matrix<Real>& matrix : matrices_) {
      if (const auto [data, outer, inner] = call.operands[matrix.leaf()];
          data == nullptr || (outer != 1 && inner != 1)) {
        fail(ErrorKind::invalid_argument, "operand ", matrix.leaf(),
             " is a matrix; it needs an address, and a stride of 1");
      }
    }
  }

  // Slices of the batch need no barrier, but each reads all the weights. A team repeats the other arithmetic.
  [[nodiscard]] Sharing share(const Batch& batch, int threads) const {
    constexpr Index kWorthThreads = Index{1} << 22;  // operations of a call
    constexpr Index kCachedWeights = Index{1} << 19;
    constexpr Index kWorthBarrier = Index{1} << 17;
    threads = batch.rows() < kWorthThreads / (multiplied_ + 4 * computed_ + 1) ? 1 : usable_threads(threads);
    const bool streams = multiplied_ * Index{sizeof(Real)} > kCachedWeights && batch.size() < Index{12} * threads;
    const bool idles =
        batch.size() < threads && multiplied_ * batch.size() > kWorthBarrier * std::ssize(schedule_.stages);
    const bool team = threads > 1 && (streams || idles);
    return {team || batch.size() > 1 ? threads : 1, team};
  }

  // The packed matrices follow.
  Buffers lay_out(Region& region, const Batch& batch, int threads, int thread) const {
    const Index group = std::min(batch.size(), kGroup);
    // Steps alternate between two sets of products, so a thread that is ahead overwrites none that is being read.
    const std::array<Index, kAreas> rows = {1, together_, group, 2 * group};
    Buffers buffers = {region.rows<Index>(1, batch.size()).data, {}, {}};
    for (int each = 0; each < threads; ++each) {
      for (int area = 0; area < kAreas; ++area) {
        const Rows<Real> taken = region.rows<Real>(rows[area], schedule_.sizes[area]);
        buffers.areas[area] =
            each == thread ? Rows<Real>{taken.data, area == kUniform ? 0 : taken.stride} : buffers.areas[area];
        buffers.first_products = each == 0 && area == kProducts ? taken : buffers.first_products;
      }
    }
    return buffers;
  }

  Schedule schedule_;
  const char* name_;
  Kernels<Real> kernels_;
  Index together_;  // sequences that share each call of an operation
  std::vector<Matrix<Real>> matrices_;
  std::vector<Index> matrix_of_;         // for each product in turn
  Index multiplied_ = 0, computed_ = 0;  // numbers in one step of one sequence
};

// One thread's part of a call.
template <class Real>
class Interpreter<Real>::Member {
 public:
  Member(const Interpreter& owner, const ScanCall& call, void* workspace, Thread thread, bool team)
      : owner_(owner),
        schedule_(owner.schedule_),
        call_(call),
        batch_(*call.batch),
        thread_(thread),
        team_(team),
        packed_(workspace),
        buffers_(owner.lay_out(packed_, batch_, call.threads, thread.index)),
        areas_(buffers_.areas) {
    areas_[kProducts] = team ? buffers_.first_products : areas_[kProducts];
    for (const void* result : call.results) {
      overwrites_ = overwrites_ || (result != nullptr && std::ranges::count(call.operands, result, &Operand::data) > 0);
    }
  }

  void run() {
    Region region = packed_;
    for (const Matrix<Real>& matrix : owner_.matrices_) {
      matrix.pack(call_.operands, matrix.share(thread_.index, thread_.count), matrix.place(region, batch_));
    }
    thread_.wait_for_all();
    act(schedule_.once, frame_of({0, 1}), 0, 0);

    // Sequences are dealt like cards, longest first, so that slices have equal work.
    const Index slices = team_ ? 1 : thread_.count;
    const Index slice = team_ ? 0 : thread_.index;
    const Range places = {0, divide_up(batch_.size() - slice, slices)};
    const Index groups = divide_up(places.size(), kGroup);
    for (Index group = 0; group < groups; ++group) {
      const Range own = places.part(group, groups);
      for (Index i = 0; i < own.size(); ++i) {
        const Index rank = slice + (own.first + i) * slices;
        sequences_[i] = batch_.kind() == BatchKind::padded ? buffers_.ranking[rank] : rank;
      }
      run_group(own.size());
    }
  }

 private:
  void run_group(Index size) {
    act(schedule_.by_sequence, frame_of({0, size}), 0, 0);
    const Index longest = batch_.length(sequences_[0]);
    for (Index turn = 0; turn < longest; ++turn, odd_ = !odd_) {
      const Index time = call_.reverse ? longest - 1 - turn : turn;
      Index alive = size;
      while (batch_.length(sequences_[alive - 1]) <= time) {
        --alive;
      }
      step(time, alive);
    }
    for (Index i = 0; i < size; ++i) {
      if (writes(i)) {
        finish(i);
      }
    }
  }

  void step(Index time, Index alive) {
    const Index* matrix = owner_.matrix_of_.data();
    for (const Schedule::Stage& stage : schedule_.stages) {
      for (const Action& product : stage.products) {
        multiply(product, *matrix++, alive);
      }
      if (team_ && !stage.products.empty()) {
        thread_.wait_for_all();
      }
      Range{0, alive}.for_each_piece(owner_.together_, [&](Range few) { run_stage(stage, time, few); });
    }
  }

  void run_stage(const Schedule::Stage& stage, Index time, Range few) const {
    const Frame<Real> frame = frame_of(few);
    act(stage.actions, frame, time, few.first);
    if (team_ && overwrites_ && !stage.outputs.empty()) {  // each thread of a team loads every row
      thread_.wait_for_all();
    }
    for (const Move& output : stage.outputs) {
      for (Index i = few.first; i < few.last; ++i) {
        store(output, frame[output.from][i - few.first], i, batch_.offset(time));
      }
    }
    for (std::size_t i = 0; &stage == &schedule_.stages.back() && i < schedule_.updates.size(); ++i) {
      const Move& update = schedule_.updates[i];
      owner_.kernels_.arithmetic->take_vectors(
          {frame[update.from], {}, {}, frame[update.state], frame.rows, update.width}, 1);
    }
  }

  void multiply(const Action& product, Index index, Index alive) const {
    Region region = packed_;
    Rows<Real> columns;
    for (Index each = 0; each <= index; ++each) {
      columns = owner_.matrices_[each].place(region, batch_);
    }
    const Matrix<Real>& matrix = owner_.matrices_[index];
    const Range own = team_ ? matrix.share(thread_.index, thread_.count) : matrix.share(0, 1);
    const Frame<Real> frame = frame_of({0, alive});
    const Product<Real> sides = {frame[product.operands[0]], alive, {}, frame[product.out]};
    // To and fro, so that a step starts with the weights that are still cached.
    const Index most = 24 * owner_.kernels_.lanes;
    const Index strips = divide_up(own.size(), most);
    for (Index i = 0; i < strips; ++i) {
      const Index first = own.first + (odd_ ? strips - 1 - i : i) * most;
      matrix.multiply(call_.operands, columns, sides, {first, std::min(first + most, own.last)});
    }
  }

  // The frame starts at the group's `first` sequence.
  void act(const std::vector<Action>& actions, const Frame<Real>& frame, Index time, Index first) const {
    for (const Action& action : actions) {
      if (!is_leaf(action.instruction->op)) {
        compute(*owner_.kernels_.arithmetic, action, frame);
        continue;
      }
      const auto [data, outer, inner] = call_.operands[action.leaf];
      const Source<Real> given(owner_.kernels_.native, data, inner);
      for (Index i = 0; i < frame.rows; ++i) {
        given.from(0, time * outer).load(sequences_[first + i], {0, action.instruction->width}, frame[action.out][i]);
      }
    }
  }

  void finish(Index i) const {
    for (const Move& update : schedule_.updates) {
      store(update, frame_of({i, i + 1})[update.state].data, i, 0);
    }
    for (const Schedule::Stage& stage : schedule_.stages) {
      for (const Move& output : stage.outputs) {
        auto* const result = static_cast<Real*>(call_.results[output.result]);
        for (Index time = batch_.length(sequences_[i]); result != nullptr && time < batch_.steps(); ++time) {
          std::fill_n(result + (batch_.offset(time) + sequences_[i]) * output.width, output.width, Real{0});
        }
      }
    }
  }

  void store(const Move& move, const Real* from, Index i, Index first_row) const {
    if (auto* const result = static_cast<Real*>(call_.results[move.result]); result != nullptr && writes(i)) {
      owner_.kernels_.native.store(from, move.width, result + (first_row + sequences_[i]) * move.width);
    }
  }

  [[nodiscard]] bool writes(Index i) const { return !team_ || i % thread_.count == thread_.index; }

  [[nodiscard]] Frame<Real> frame_of(Range few) const {
    const Index set = team_ && odd_ ? std::min(batch_.size(), kGroup) : 0;
    return {{areas_[kUniform], areas_[kTemporary], areas_[kOwn].from(few.first, 0),
             areas_[kProducts].from(set + few.first, 0)},
            few.size()};
  }

  const Interpreter& owner_;
  const Schedule& schedule_;
  const ScanCall& call_;
  const Batch& batch_;
  Thread thread_;
  bool team_;
  bool overwrites_ = false;  // an input
  Region packed_;            // from where the matrices start
  Buffers buffers_;
  std::array<Rows<Real>, kAreas> areas_;
  std::array<Index, kGroup> sequences_{};
  bool odd_ = false;
};

}  // namespace

std::unique_ptr<Scan> make_scan(const cell::Program& program, DataType type, const std::string& backend) {
  const InstructionSet& set = Choice(backend).set();
  if (type == DataType::float64) {
    return std::make_unique<Interpreter<double>>(program, set.name, set.double_precision(CellKind::tanh, type));
  }
  if (type != DataType::float32) {
    fail(ErrorKind::unsupported, "the data type is ", name_of(type), "; a cell program takes float32 or float64");
  }
  return std::make_unique<Interpreter<float>>(program, set.name, set.single_precision(CellKind::tanh, type));
}

}  // namespace recurra::cpu

#include "backends/cpu/schedule.hpp"

#include <algorithm>
#include <map>

namespace recurra::cpu {
namespace {

using cell::Op;
using cell::Program;
using cell::Value;

constexpr Index kWidestVector = 16;
constexpr int kOnce = -2;  // stages that precede the steps
constexpr int kBySequence = -1;

bool is_view(Op op) { return op == Op::slice || op == Op::detach || op == Op::custom; }

// States are overwritten one after another, so none may be the source of another.
Program with_copied_states(const Program& source) {
  Program program;
  for (Value value = 0; value < source.size(); ++value) {
    program.add(source[value]);
  }
  for (const Value output : source.outputs()) {
    program.add_output(output);
  }
  for (const auto [state, next] : source.updates()) {
    Value root = next;
    while (is_view(source[root].op)) {
      root = source[root].operands[0];
    }
    program.add_update(state,
                       source[root].op == Op::state ? program.add({Op::copy, source[next].width, {next}}) : next);
  }
  return program;
}

class Scheduler {
 public:
  explicit Scheduler(Schedule& schedule)
      : schedule_(schedule), program_(schedule.program), live_(program_.live()), facts_(program_.size()) {
    find_earliest_stages();
    find_latest_stages();
    for (int stage = kOnce; stage <= last_; ++stage) {
      lay_out(stage);
    }
    add_results();
    for (Index& size : schedule_.sizes) {
      size += kWidestVector;
    }
  }

 private:
  struct Facts {
    Value root = 0;  // the value that this is a view of, or itself
    Index offset = 0;
    int stage = kOnce;
    int first_need = 1 << 30, last_need = kOnce;  // stages
    bool feeds_product = false;
    int readers = 0;  // that have yet to run
    Location location;
  };

  [[nodiscard]] bool is_computed(Value value) const {
    return live_[value] && !is_view(program_[value].op) && program_[value].op != Op::matrix;
  }
  Facts& root_of(Value value) { return facts_[facts_[value].root]; }

  Location location_of(Value value) {
    return {root_of(value).location.area, root_of(value).location.offset + facts_[value].offset};
  }

  void find_earliest_stages() {
    for (Value value = 0; value < program_.size(); ++value) {
      const cell::Instruction& made = program_[value];
      Facts& facts = facts_[value];
      facts.root = is_view(made.op) ? facts_[made.operands[0]].root : value;
      if (is_view(made.op)) {
        facts.offset = facts_[made.operands[0]].offset + (made.op == Op::slice ? made.extent : 0);
      }
      if (made.op == Op::incoming && live_[value]) {
        fail(ErrorKind::invalid_argument, "a cell's results depend on a gradient");
      }
      if (!is_computed(value)) {
        continue;
      }
      facts.stage = made.op == Op::input || made.op == Op::state ? 0 : (made.op == Op::context ? kBySequence : kOnce);
      for (const Value operand : made.operands) {
        facts.stage = std::max(facts.stage, root_of(operand).stage);
      }
      if (is_product(made.op)) {
        facts.stage = std::max(facts.stage, 0) + 1;
      }
      last_ = std::max(last_, facts.stage);
    }
    schedule_.stages.resize(last_ + 1);
  }

  void need(Value value, int stage) {
    Facts& facts = root_of(value);
    facts.first_need = std::min(facts.first_need, stage);
    facts.last_need = std::max(facts.last_need, stage);
    ++facts.readers;
  }

  // What is computed as late as it can be need seldom be kept for each sequence.
  void find_latest_stages() {
    for (const auto [state, next] : program_.updates()) {
      need(next, last_);
    }
    for (const Value output : program_.outputs()) {
      ++root_of(output).readers;
    }
    for (Value value = program_.size() - 1; value >= 0; --value) {
      if (!is_computed(value)) {
        continue;
      }
      const Op op = program_[value].op;
      Facts& facts = facts_[value];
      if (op == Op::state) {
        facts.stage = kBySequence;
      } else if (facts.stage >= 0 && !is_product(op)) {
        facts.stage = std::min(facts.first_need, last_);
      }
      for (const Value operand : program_[value].operands) {
        need(operand, facts.stage - (is_product(op) ? 1 : 0));
        root_of(operand).feeds_product = root_of(operand).feeds_product || is_product(op);
      }
    }
  }

  [[nodiscard]] Index room(Value value) const { return round_up(program_[value].width, kWidestVector); }

  Location take(Area area, Index size) {
    return {area, std::exchange(schedule_.sizes[area], schedule_.sizes[area] + size)};
  }

  Location place(Value value) {
    const Facts& facts = facts_[value];
    if (facts.stage == kOnce || is_product(program_[value].op)) {
      return take(facts.stage == kOnce ? kUniform : kProducts, room(value));
    }
    if (facts.stage == kBySequence || facts.feeds_product || facts.last_need > facts.stage) {
      return take(kOwn, room(value));
    }
    const auto spare = spare_.find(room(value));
    return spare == spare_.end() ? take(kTemporary, room(value)) : spare_.extract(spare).mapped();
  }

  [[nodiscard]] Index leaf_of(Value value) const {
    return std::ranges::find(program_.leaves(), value) - program_.leaves().begin();
  }

  void lay_out(int stage) {
    for (Value value = 0; value < program_.size(); ++value) {
      if (!is_computed(value) || facts_[value].stage != stage) {
        continue;
      }
      const cell::Instruction& made = program_[value];
      facts_[value].location = place(value);
      Action action = {&made, facts_[value].location, {}, {}, leaf_of(is_product(made.op) ? made.operands[1] : value)};
      for (const Value operand : made.operands) {
        action.operands.push_back(location_of(operand));
        action.widths.push_back(program_[operand].width);
        if (--root_of(operand).readers == 0 && root_of(operand).location.area == kTemporary) {
          spare_.emplace(room(facts_[operand].root), root_of(operand).location);
        }
      }
      if (stage < 0) {
        (stage == kOnce ? schedule_.once : schedule_.by_sequence).push_back(std::move(action));
      } else {
        Schedule::Stage& own = schedule_.stages[stage];
        (is_product(made.op) ? own.products : own.actions).push_back(std::move(action));
      }
    }
  }

  void add_results() {
    Index result = 0;
    for (const Value output : program_.outputs()) {
      schedule_.stages[std::max(root_of(output).stage, 0)].outputs.push_back(
          {location_of(output), program_[output].width, result++});
    }
    for (const auto [state, next] : program_.updates()) {
      schedule_.updates.push_back({location_of(next), program_[state].width, result++, location_of(state)});
    }
  }

  Schedule& schedule_;
  const Program& program_;
  std::vector<bool> live_;
  std::vector<Facts> facts_;
  int last_ = 0;
  std::multimap<Index, Location> spare_;  // temporaries, by size
};

}  // namespace

Schedule::Schedule(const Program& source) : program(with_copied_states(source)) { const Scheduler fills(*this); }

template <class Real>
void compute(const Operations<Real>& arithmetic, const Action& action, const Frame<Real>& frame) {
  const auto& [op, width, values, number, extent, columns] = *action.instruction;
  if (const auto kernel = arithmetic.by_op[static_cast<int>(op)]) {
    return kernel(frame.strip(action, op == Op::sum ? action.widths[0] : width));
  }
  for (Index row = 0; row < frame.rows; ++row) {
    Real* out = frame[action.out][row];
    const Real* const first = action.operands.empty() ? nullptr : frame[action.operands[0]][row];
    if (op == Op::largest) {
      *out = *std::max_element(first, first + action.widths[0]);
    } else if (op == Op::concat) {
      for (std::size_t i = 0; i < action.operands.size(); ++i) {
        out = std::copy_n(frame[action.operands[i]][row], action.widths[i], out);
      }
    } else if (op == Op::gather) {
      std::ranges::transform(columns, out, [&](Index column) { return first[column]; });
    } else {  // a constant, or a scatter
      std::fill_n(out, width, static_cast<Real>(op == Op::constant ? number : 0));
      for (std::size_t i = 0; op == Op::scatter && i < columns.size(); ++i) {
        out[columns[i]] += first[i];
      }
    }
  }
}

template void compute(const Operations<float>&, const Action&, const Frame<float>&);
template void compute(const Operations<double>&, const Action&, const Frame<double>&);

}  // namespace recurra::cpu

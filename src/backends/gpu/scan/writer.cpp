#include "backends/gpu/scan/writer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

namespace recurra::gpu::scan {
namespace {

using cell::Op;

class Writer {
 public:
  Writer(const Lowered& lowered, const Schedule& schedule, const ScanProblem& problem, const Seating& seating)
      : lowered_(lowered), schedule_(schedule), problem_(problem), seating_(seating) {}

  std::string run() && {
    const std::string members = declarations();
    std::string segments;
    for (int segment = 0; segment < std::ssize(schedule_.meetings); ++segment) {
      segments += text("if constexpr (kSegment == ", segment, ") {\n");
      for (int meetings = 0; meetings <= schedule_.meetings[segment]; ++meetings)
        segments += text(meetings > 0 ? "sync_block();\n" : "", phase({segment, meetings}));
      segments += "}\n";
    }
    const std::string begin = for_nodes(&Writer::first_state) + phase(kBeforeSteps);
    const std::string fetch = for_nodes(&Writer::fetch);
    const std::string end = last_states();
    return text(tables_, "struct Cell {\nusing V = ", device_type(real_of(problem_)), ";\nusing Seat = scan::Seat<V, ",
                device_type(seating_.operand), ", ", seating_.threads, ", ", seating_.shuffles, ", ",
                problem_.leaves.size() + problem_.results.size(), ">;\nstatic constexpr int kAhead = ", seating_.ahead,
                ", kStages = ", lowered_.stages.size(), ";\n", members, entries_,
                "RECURRA_INLINE void begin(const Seat& at) {\n", lookups_, begin,
                "}\nRECURRA_INLINE void fetch(const Seat& at, int turn) {\n", fetch,
                "}\ntemplate <int kSegment>\nRECURRA_INLINE void run(const Seat& at, int turn) {\n", segments,
                "}\nRECURRA_INLINE void end(const Seat& at) {\n", end, "}\n};\n");
  }

 private:
  struct Access {
    std::string own, offset, wanted;

    [[nodiscard]] std::string index() const { return text(own, " + ", offset); }
    [[nodiscard]] std::string listed() const { return text(own, ", ", offset, ", ", wanted); }
  };

  [[nodiscard]] bool in_registers() const { return schedule_.keeping == Keeping::registers; }
  [[nodiscard]] int turns(int width) const { return static_cast<int>(divide_up(width, seating_.threads)); }
  [[nodiscard]] std::string_view leaf_type(const Node& node) const { return device_type(problem_.leaves[node.source]); }

  std::string declarations() {
    std::string members;
    for (int number = 0, taken = 0; number < std::ssize(lowered_.nodes); ++number) {
      const Node& node = lowered_.nodes[number];
      if (schedule_.lives[number].fetched)
        members += text("Raw<", leaf_type(node), "> x", number, "[kAhead][", turns(node.width), "];\n");
      if (!schedule_.lives[number].kept) continue;
      if (in_registers()) members += text("V k", number, "[", turns(node.width), "];\n");
      kept_at_[number] = std::exchange(taken, taken + turns(node.width));
    }
    return members;
  }

  [[nodiscard]] std::string kept(int node) const {
    const char* turn = lowered_.nodes[node].width == 1 ? "0" : "j";
    return in_registers() ? text("k", node, "[", turn, "]") : text("at.kept(", kept_at_.at(node), " + ", turn, ")");
  }
  [[nodiscard]] std::string name(int node, Phase phase) const {
    return schedule_.computes(node, phase) ? text("v", node) : kept(node);
  }

  // Every thread may look up each of its columns.
  std::string table(int number) {
    if (written_.insert(number).second) {
      Map padded = lowered_.maps[number];
      padded.resize(round_up(std::ssize(padded), seating_.threads), -1);
      tables_ += table_text(text("table", number), padded);
    }
    return text("table", number, "()");
  }

  // A thread's entry for its column c.
  std::string entry(int map) {
    std::string lookup = table(map) + "[c]";
    if (!in_registers()) return lookup;
    const int width = static_cast<int>(lowered_.maps[map].size());
    if (held_.insert(map).second) {
      entries_ += text("int e", map, "[", turns(width), "];\n");
      lookups_ += loop(width, text("e", map, "[j] = ", lookup, ";\n"));
    }
    return text("e", map, "[j]");
  }

  Access access(int number) {
    const Map& map = lowered_.maps[number];
    const auto [first, end, is_run] = span_of(map);
    const bool whole = end - first == round_up(std::ssize(map), seating_.threads);
    if (!is_run) return {entry(number), "0", whole ? "true" : entry(number) + " >= 0"};
    return {"at.column", text("j * ", seating_.threads, " + ", map[first] - first),
            whole ? "true" : text("(c >= ", first, " && c < ", end, ")")};
  }
  Access access(const Node& node) {
    return node.width == 1 ? Access{"0", text(lowered_.maps[node.maps[0]][0]), "true"} : access(node.maps[0]);
  }

  std::string place(const Node& node, std::string_view time) {
    return text(node.source, ", ", time, ", ", node.op == Op::parameter ? "0" : "at.sequence", ", ",
                access(node).listed());
  }
  std::string loaded(const Node& node, std::string_view time) {
    return text("at.read<", leaf_type(node), ">(", place(node, time), ")");
  }
  [[nodiscard]] std::string fetched(int node) const {
    return text("x", node, "[turn][", lowered_.nodes[node].width == 1 ? "0" : "j", "]");
  }
  std::string fetch(int node) {
    if (!schedule_.lives[node].fetched) return {};
    return text("at.fetch(", fetched(node), ", ", place(lowered_.nodes[node], "at.ahead"), ");\n");
  }
  std::string first_state(int node) {
    if (lowered_.nodes[node].kind != Node::state) return {};
    return text(kept(node), " = ", loaded(lowered_.nodes[node], "0"), ";\n");
  }

  std::string expression(int number, Phase phase) {
    const Node& node = lowered_.nodes[number];
    std::vector<std::string> operands;
    operands.reserve(node.operands.size());
    for (const int operand : node.operands) operands.push_back(name(operand, phase));
    switch (node.kind) {
      case Node::constant:
        return text("static_cast<V>(double_of(", std::bit_cast<std::uint64_t>(node.number), "ULL))");
      case Node::load:
        if (schedule_.lives[number].fetched) return fetched(number) + ".value()";
        return loaded(node, node.invariant ? "0" : "at.time");
      case Node::state:
        return kept(number);
      case Node::board:
        return text("at.board[", access(node).wanted, " ? ", access(node).index(), " : 0]");
      case Node::product: {
        const StagePlace& stage = seating_.stages[node.source];
        return text("at.result<", stage.addends, ", ", lowered_.stages[node.source].result_width, ">(",
                    stage.results_at, " + (", access(node).wanted, " ? ", access(node).index(), " : 0))");
      }
      case Node::collect: {
        const char* column = node.width == 1 ? "[0]" : "[c]";
        return text("at.collect(", table(node.maps[2]), ", ", table(node.maps[0]), column, ", ", table(node.maps[1]),
                    column, ")");
      }
      case Node::choose:
        return text(access(node).wanted, " ? ", operands[0], " : ", operands[1]);
      case Node::apply:
        return text("op::", cell::name_of(node.op), "(", listed(operands), ")");
      case Node::total:
        return text("at.total<", reduction(node), ">(", node.source, ")");
    }
    return {};
  }

  static std::string_view reduction(const Node& total) { return total.op == Op::add ? "Sum" : "Largest"; }

  std::string computed(int node, Phase phase) {
    const Schedule::Life& life = schedule_.lives[node];
    std::string lines = text("const V v", node, " = ", expression(node, phase), ";\n");
    if (life.kept && !life.fresh) lines += text(kept(node), " = v", node, ";\n");
    return lines;
  }

  std::string written(int result, std::string_view time, int map, const std::string& value) {
    return text("at.write<", device_type(problem_.results[result]), ">(", problem_.leaves.size() + result, ", ", time,
                ", ", access(map).listed(), ", ", value, ");\n");
  }

  std::string statement(const Effect& effect, Phase phase) {
    const std::string value = name(effect.node, phase);
    if (effect.kind == Effect::commit) return text("if (at.alive) ", kept(effect.target), " = ", value, ";\n");
    if (effect.kind == Effect::output)
      return written(effect.target, "at.time", effect.map, "at.alive ? " + value + " : 0");
    const std::string index = access(effect.map).index();
    const std::string guard = text("if (", access(effect.map).wanted, ") ");
    if (effect.kind == Effect::board) return text(guard, "at.board[", index, "] = ", value, ";\n");
    if (effect.kind == Effect::operand) {
      return text(guard, "round_into(at.operands[", seating_.stages[effect.target].operands_at, " + ", index, "], ",
                  value, ");\n");
    }
    const std::string sum = text("s", effect.target);
    return text(guard, sum, " = ", reduction(lowered_.nodes[effect.target]), "::join(", sum, ", ", value, ");\n");
  }

  [[nodiscard]] std::string loop(int width, const std::string& body) const {
    if (body.empty()) return {};
    return text(in_registers() ? "RECURRA_UNROLL" : "RECURRA_NO_UNROLL", "\nfor (int j = 0; j < ", turns(width),
                "; ++j) {\n[[maybe_unused]] const int c = at.column + j * ", seating_.threads, ";\n", body, "}\n");
  }

  std::string for_nodes(std::string (Writer::*lines_of)(int)) {
    std::string lines;
    for (int node = 0; node < std::ssize(lowered_.nodes); ++node)
      lines += loop(lowered_.nodes[node].width, (this->*lines_of)(node));
    return lines;
  }

  std::string last_states() {
    std::string lines;
    for (const Effect& effect : lowered_.effects) {
      if (effect.kind == Effect::commit)
        lines += loop(lowered_.width_of(effect), written(effect.result, "0", effect.map, kept(effect.target)));
    }
    return lines;
  }

  // Single numbers come first. Rows of different widths then have nothing to do with each other.
  std::string phase(Phase phase) {
    std::string lines;
    std::map<int, std::string> loops;
    for (int node = 0; node < std::ssize(lowered_.nodes); ++node) {
      const int width = lowered_.nodes[node].width;
      if (schedule_.computes(node, phase)) (width == 1 ? lines : loops[width]) += computed(node, phase);
    }
    std::string offers;
    std::set<int> totals;
    for (std::size_t i = 0; i < lowered_.effects.size(); ++i) {
      const Effect& effect = lowered_.effects[i];
      if (schedule_.effects[i] != phase) continue;
      loops[lowered_.width_of(effect)] += statement(effect, phase);
      if (effect.kind != Effect::accumulate || !totals.insert(effect.target).second) continue;
      const Node& total = lowered_.nodes[effect.target];
      lines += text("V s", effect.target, " = ", reduction(total), "::nothing();\n");
      offers += text("at.offer<", reduction(total), ">(", total.source, ", s", effect.target, ");\n");
    }
    for (const auto& [width, body] : loops) lines += loop(width, body);
    lines += offers;
    // Only now are the inputs' registers free.
    for (int node = 0; node < std::ssize(lowered_.nodes); ++node) {
      const Schedule::Life& life = schedule_.lives[node];
      if (life.fetched && phase == *life.used.rbegin()) lines += loop(lowered_.nodes[node].width, fetch(node));
    }
    return text("{\n", lines, "}\n");
  }

  const Lowered& lowered_;
  const Schedule& schedule_;
  const ScanProblem& problem_;
  const Seating& seating_;
  std::map<int, int> kept_at_;
  std::set<int> written_, held_;  // maps
  std::string tables_, entries_, lookups_;
};

}  // namespace

std::string_view device_type(Stored stored) {
  constexpr std::array<std::string_view, 5> names = {"float", "Half", "BFloat16", "double", "Truth"};
  return names.at(static_cast<int>(stored));
}

std::string table_text(std::string_view name, const std::vector<int>& numbers) {
  std::string list;
  for (const int number : numbers) list += std::to_string(number) + ',';
  return text("RECURRA_INLINE const int* ", name, "() {\nstatic constexpr int numbers[] = {", list,
              "};\nreturn numbers;\n}\n");
}

std::string cell_text(const Lowered& lowered, const Schedule& schedule, const ScanProblem& problem,
                      const Seating& seating) {
  return Writer(lowered, schedule, problem, seating).run();
}

}  // namespace recurra::gpu::scan

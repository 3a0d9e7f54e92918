#include "backends/gpu/scan/lowering.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <tuple>

#include "backends/gpu/scan/places.hpp"

namespace recurra::gpu::scan {
namespace {

using cell::Op;
using cell::Value;

// A value with a column that is wanted in more places than this is fetched by the threads of those places.
constexpr std::size_t kMostCopies = 4;

Map counting(int first, Index count) {
  Map map(count);
  std::iota(map.begin(), map.end(), first);
  return map;
}

Phase after_meeting(Phase phase) { return {phase.segment, phase.meetings + 1}; }

class Lowerer {
 public:
  explicit Lowerer(const cell::Program& program)
      : program_(program), columns_(program), segments_(program.size()), nodes_(program.size()) {}

  Lowered run() && {
    for (Value value = 0; value < program_.size(); ++value) {
      if (columns_.is_held(value)) hold(value);
      if (columns_.is_live(value) && cell::is_product(program_[value].op)) add_product(value);
    }
    for (std::size_t stage = 0; stage < operands_.size(); ++stage)
      deliver(Effect::operand, static_cast<int>(stage), operands_[stage].places, operands_[stage].positions);
    int result = 0;
    for (const Value output : program_.outputs())
      deliver(Effect::output, result++, columns_.places(output), counting(0, program_[output].width));
    for (const auto [state, next] : program_.updates()) commit(state, next, result++);
    return std::move(made_);
  }

 private:
  struct Operands {
    Places places;
    Map positions;
    std::vector<std::pair<Places, int>> starts;
  };
  struct Pinned {
    int at;
    Phase ready;
  };
  // Where some columns of a row are read from.
  struct Source {
    Node::Kind kind;
    int number;

    auto operator<=>(const Source&) const = default;  // NOLINT(*-nullptr): clang 14's mistake
  };

  int intern(Map map) {
    const auto [found, is_new] = maps_.emplace(std::move(map), made_.maps.size());
    if (is_new) made_.maps.push_back(found->first);
    return found->second;
  }

  int add(Node node) {
    for (const int operand : node.operands) node.ready = std::max(node.ready, made_.nodes[operand].ready);
    if (!node.operands.empty())
      node.invariant = std::ranges::all_of(node.operands, [&](int each) { return made_.nodes[each].invariant; });
    const auto [found, is_new] = known_.emplace(std::tuple(node.kind, node.width, node.operands, node.maps, node.source,
                                                           node.op, std::bit_cast<std::uint64_t>(node.number)),
                                                made_.nodes.size());
    if (is_new) made_.nodes.push_back(std::move(node));
    return found->second;
  }

  [[nodiscard]] int leaf_of(Value value) const {
    return static_cast<int>(std::ranges::find(program_.leaves(), value) - program_.leaves().begin());
  }

  [[nodiscard]] int segment_of(const Places& places) const {
    int segment = 0;
    for (const Place& place : places) segment = std::max(segment, place.base < 0 ? 0 : segments_[place.base]);
    return segment;
  }

  void hold(Value value) {
    const cell::Instruction& instruction = program_[value];
    std::vector<Places> operands;
    for (const Value operand : instruction.operands) {
      operands.push_back(columns_.places(operand));
      segments_[value] = std::max(segments_[value], segment_of(operands.back()));
    }
    if (instruction.op == Op::scatter) return collect(value, operands[0]);
    for (const auto [first, width] : columns_.pieces(value)) {
      if (instruction.op == Op::state) {
        nodes_[value].push_back(add({Node::state, width, {}, {intern(counting(first, width))}, leaf_of(value)}));
      } else if (cell::is_elementwise(instruction.op)) {
        Node node = {.kind = Node::apply, .width = 1, .op = instruction.op};
        for (const Places& places : operands) {
          node.operands.push_back(fetch({places.begin() + first, places.begin() + first + width}));
          node.width = std::max(node.width, made_.nodes[node.operands.back()].width);
        }
        nodes_[value].push_back(add(std::move(node)));
      } else {
        nodes_[value].push_back(total(instruction.op == Op::sum ? Op::add : Op::maximum, operands[0]));
      }
    }
  }

  // A thread adds up all its parts in one phase.
  int total(Op op, const Places& parts) {
    const int node = add({Node::total, 1, {}, {}, made_.totals++, op});
    const Phase ready = deliver(Effect::accumulate, node, parts, Map(parts.size(), 0));
    for (Effect& effect : made_.effects) {
      if (effect.kind == Effect::accumulate && effect.target == node) effect.phase = ready;
    }
    made_.nodes[node].ready = after_meeting(ready);
    return node;
  }

  void collect(Value value, const Places& parts) {
    const Pinned pinned = pin(parts);
    const std::vector<Index>& targets = program_[value].columns;
    Map order = counting(pinned.at, std::ssize(parts));
    std::ranges::stable_sort(order, {}, [&](int position) { return targets[position - pinned.at]; });
    Map starts(program_[value].width + 1);
    for (const Index target : targets) ++starts[target + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const auto [first, width] : columns_.pieces(value)) {
      const auto from = starts.begin() + first;
      nodes_[value].push_back(
          add({.kind = Node::collect,
               .width = width,
               .maps = {intern({from, from + width}), intern({from + 1, from + 1 + width}), intern(order)},
               .ready = pinned.ready}));
    }
  }

  void add_product(Value value) {
    const cell::Instruction& instruction = program_[value];
    const Places operand = columns_.places(instruction.operands[0]);
    const int number = segment_of(operand);
    segments_[value] = number + 1;
    made_.stages.resize(std::max<std::size_t>(made_.stages.size(), number + 1));
    operands_.resize(made_.stages.size());
    ProductStage& stage = made_.stages[number];
    Operands& all = operands_[number];
    auto found = std::ranges::find(all.starts, operand, &std::pair<Places, int>::first);
    if (found == all.starts.end()) {
      found = all.starts.emplace(found, operand, stage.operand_width);
      all.places.insert(all.places.end(), operand.begin(), operand.end());
      std::ranges::copy(counting(stage.operand_width, std::ssize(operand)), std::back_inserter(all.positions));
      stage.operand_width = narrow<int>(stage.operand_width + round_up(std::ssize(operand), 8), "a product's depth");
    }
    results_[value] = stage.result_width;
    stage.products.push_back({leaf_of(instruction.operands[1]), instruction.op == Op::product_transposed,
                              static_cast<int>(operand.size()), static_cast<int>(instruction.width), found->second,
                              stage.result_width});
    stage.result_width = narrow<int>(stage.result_width + round_up(instruction.width, 32), "a product's width");
  }

  void commit(Value state, Value next, int result) {
    const Places places = columns_.places(next);
    for (std::size_t i = 0; const auto [first, width] : columns_.pieces(state)) {
      const int node = fetch({places.begin() + first, places.begin() + first + width});
      made_.effects.push_back(
          {Effect::commit, node, intern(counting(first, width)), nodes_[state][i++], made_.nodes[node].ready, result});
    }
  }

  Pinned pin(const Places& places) {
    const int at = made_.board_width;
    made_.board_width = narrow<int>(at + std::ssize(places), "what a cell's threads exchange");
    return {at, after_meeting(deliver(Effect::board, 0, places, counting(at, std::ssize(places))))};
  }

  // Sends each column to its position, from the thread that holds it if one does. Returns the last phase of that.
  Phase deliver(Effect::Kind kind, int target, const Places& places, const Map& positions) {
    const bool masks = kind == Effect::accumulate;
    Phase last;
    const auto effect = [&](int node, Map map) {
      for (int column = 0; masks && column < std::ssize(map); ++column) map[column] = map[column] < 0 ? -1 : column;
      made_.effects.push_back({kind, node, intern(std::move(map)), target, made_.nodes[node].ready});
      last = std::max(last, made_.nodes[node].ready);
    };
    std::map<Value, std::vector<Map>> copies;
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (columns_.is_held(places[i].base)) add_copy(copies[places[i].base], places[i], positions[i]);
    }
    std::erase_if(copies, [](const auto& each) { return each.second.size() > kMostCopies; });
    Places rest;
    Map rest_positions;
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (copies.contains(places[i].base)) continue;
      rest.push_back(places[i]);
      rest_positions.push_back(positions[i]);
    }
    for (const auto& [base, maps] : copies) {
      for (const Map& whole : maps) {
        for (std::size_t i = 0; const auto [first, width] : columns_.pieces(base)) {
          Map map(whole.begin() + first, whole.begin() + first + width);
          if (std::ranges::max(map) >= 0) effect(nodes_[base][i], std::move(map));
          ++i;
        }
      }
    }
    if (!rest.empty()) effect(fetch(rest), std::move(rest_positions));
    return last;
  }

  void add_copy(std::vector<Map>& copies, Place place, int position) const {
    if (copies.size() > kMostCopies) return;
    auto free = std::ranges::find_if(copies, [&](const Map& map) { return map[place.column] < 0; });
    if (free == copies.end()) free = copies.emplace(free, program_[place.base].width, -1);
    (*free)[place.column] = position;
  }

  // The node of the piece that has just these places, or -1.
  [[nodiscard]] int piece_at(const Place* places, int count) const {
    const auto [base, start] = places[0];
    for (int i = 0; i < count; ++i) {
      if (places[i] != Place{base, start + i}) return -1;
    }
    for (std::size_t i = 0; const auto [first, width] : columns_.pieces(base)) {
      if (first == start && width == count) return nodes_[base][i];
      ++i;
    }
    return -1;
  }

  // With the position there. `apply` stands for a node that every thread has.
  std::pair<Source, int> source_of(const Place& place) {
    const Op op = place.base < 0 ? Op::constant : program_[place.base].op;
    if (op == Op::constant) {
      const double number = place.base < 0 ? 0 : program_[place.base].number;
      return {{Node::apply, add({.kind = Node::constant, .width = 1, .number = number, .invariant = true})}, 0};
    }
    if (cell::is_product(op)) return {{Node::product, segments_[place.base] - 1}, results_[place.base] + place.column};
    if (!columns_.is_held(place.base)) return {{Node::load, leaf_of(place.base)}, place.column};
    if (const int node = piece_at(&place, 1); node >= 0) return {{Node::apply, node}, 0};
    if (!pinned_.contains(place.base)) pinned_.emplace(place.base, pin(columns_.places(place.base)));
    return {{Node::board, 0}, pinned_.at(place.base).at + place.column};
  }

  int read(Source source, const Map& map, Phase ready) {
    if (source.kind == Node::apply) return source.number;
    Node node = {source.kind, static_cast<int>(map.size()), {}, {intern(map)}, source.number};
    if (source.kind == Node::load) {
      node.op = program_[program_.leaves()[source.number]].op;
      node.invariant = node.op != Op::input;
    }
    node.ready = source.kind == Node::product ? Phase{source.number + 1, 0} : ready;
    return add(std::move(node));
  }

  int fetch(Places places) {
    if (std::ranges::count(places, places[0]) == std::ssize(places)) places.resize(1);
    const auto width = static_cast<int>(places.size());
    if (columns_.is_held(places[0].base)) {
      if (const int node = piece_at(places.data(), width); node >= 0) return node;
    }
    std::map<Source, std::pair<Map, Phase>> parts;
    for (int column = 0; column < width; ++column) {
      const auto [source, position] = source_of(places[column]);
      auto& [map, ready] = parts[source];
      map.resize(width, -1);
      map[column] = source.kind == Node::apply ? column : position;
      if (source.kind == Node::board) ready = std::max(ready, pinned_.at(places[column].base).ready);
    }
    int whole = -1;
    for (const auto& [source, part] : parts) {
      const int node = read(source, part.first, part.second);
      whole = whole < 0 ? node : add({Node::choose, width, {node, whole}, {intern(part.first)}});
    }
    return whole;
  }

  const cell::Program& program_;
  Columns columns_;
  Lowered made_;
  std::vector<int> segments_;            // by base: the first that has all of it
  std::vector<std::vector<int>> nodes_;  // by held value and piece
  std::map<Value, int> results_;         // where each product lies among its stage's
  std::map<Value, Pinned> pinned_;
  std::vector<Operands> operands_;  // by stage
  std::map<Map, int> maps_;
  std::map<std::tuple<Node::Kind, int, std::vector<int>, std::vector<int>, int, Op, std::uint64_t>, int> known_;
};

}  // namespace

Span span_of(const Map& map) {
  const auto is_set = [](int position) { return position >= 0; };
  const Index first = std::ranges::find_if(map, is_set) - map.begin();
  Span span = {first, first + std::ranges::count_if(map, is_set), true};
  for (Index column = first; column < span.end; ++column) span.is_run &= map[column] == map[first] + column - first;
  return span;
}

int Lowered::widest() const {
  int width = 1;
  for (const Effect& effect : effects) width = std::max(width, width_of(effect));
  return width;
}

Lowered lower(const cell::Program& program) { return Lowerer(program).run(); }

}  // namespace recurra::gpu::scan

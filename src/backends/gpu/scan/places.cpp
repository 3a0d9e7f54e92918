#include "backends/gpu/scan/places.hpp"

#include <algorithm>
#include <numeric>

namespace recurra::gpu::scan {
namespace {

using cell::Op;
using cell::Value;

constexpr int kMostPieces = 16;
constexpr int kUsualThreads = 128;  // of a sequence
constexpr Index kBarrierCost = 24;  // in operations of a thread

bool add_cut(std::vector<int>& cuts, int column) {
  const auto place = std::ranges::lower_bound(cuts, column);
  if (*place == column) return false;
  cuts.insert(place, column);
  return true;
}

Index turns_of(const std::vector<int>& cuts) {
  Index turns = 0;
  for (std::size_t i = 1; i < cuts.size(); ++i) turns += divide_up(cuts[i] - cuts[i - 1], kUsualThreads);
  return turns;
}

}  // namespace

Columns::Columns(const cell::Program& program)
    : program_(program), live_(program.live()), held_(program.size()), places_(program.size()) {
  for (const auto [state, next] : program.updates()) held_[state] = true;
  for (Value value = 0; value < program.size(); ++value) {
    if (!live_[value]) continue;
    const Op op = program[value].op;
    narrow<int>(program[value].width, "the width of a cell's value");
    places_[value] = rearranged(program[value]);
    if (places_[value].empty() && op > Op::incoming && !cell::is_product(op)) held_[value] = true;
  }
  cut();
}

// Empty if the instruction does more than that.
Places Columns::rearranged(const cell::Instruction& instruction) const {
  const auto& [op, width, operands, number, extent, columns] = instruction;
  Places result;
  if (op == Op::copy || op == Op::detach || op == Op::custom) return places(operands[0]);
  if (op == Op::broadcast) result.assign(width, places(operands[0])[0]);
  if (op == Op::slice) {
    const Places whole = places(operands[0]);
    result.assign(whole.begin() + extent, whole.begin() + extent + width);
  }
  if (op == Op::concat) {
    for (const Value operand : operands) std::ranges::copy(places(operand), std::back_inserter(result));
  }
  if (op == Op::gather) {
    const Places whole = places(operands[0]);
    for (const Index column : columns) result.push_back(whole[column]);
  }
  if (op == Op::scatter) {
    const Places parts = places(operands[0]);
    std::vector<bool> taken(width);
    result.resize(width);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (taken[columns[i]]) return {};
      taken[columns[i]] = true;
      result[columns[i]] = parts[i];
    }
  }
  return result;
}

Places Columns::places(Value value) const {
  if (!places_[value].empty()) return places_[value];
  Places own(program_[value].width);
  const bool uniform = program_[value].op == Op::constant;
  for (int column = 0; column < std::ssize(own); ++column) own[column] = {value, uniform ? 0 : column};
  return own;
}

std::vector<Piece> Columns::pieces(Value held) const {
  const std::vector<int>& cuts = cuts_[group_of(held)];
  std::vector<Piece> all;
  for (std::size_t i = 1; i < cuts.size(); ++i) all.push_back({cuts[i - 1], cuts[i] - cuts[i - 1]});
  return all;
}

Value Columns::group_of(Value value) const {
  while (parents_[value] != value) value = parents_[value];
  return value;
}

// One for each run of a held value in the operand. A single number is in every thread, and needs none.
std::vector<Columns::Link> Columns::links_of(Value user, Value operand) const {
  const Places from = places(operand);
  std::vector<Link> links;
  for (int column = 0; column < std::ssize(from); ++column) {
    const auto [base, own] = from[column];
    if (!is_held(base) || program_[base].width == 1) continue;
    if (column > 0 && from[column - 1] == Place{base, own - 1}) {
      ++links.back().width;
    } else {
      links.push_back({user, base, column, own, 1});
    }
  }
  return links;
}

// Cuts both ends of every link alike. False if that makes too many pieces.
bool Columns::spread(Cuts& cuts, const std::vector<Link>& links) const {
  for (bool grew = true; std::exchange(grew, false);) {
    for (const Link& link : links) {
      std::vector<int>& a = cuts[group_of(link.a)];
      std::vector<int>& b = cuts[group_of(link.b)];
      std::vector<int> within = {0, link.width};
      for (const int column : a) within.push_back(column - link.a_first);
      for (const int column : b) within.push_back(column - link.b_first);
      for (const int offset : within) {
        if (offset < 0 || offset > link.width) continue;
        grew |= add_cut(a, link.a_first + offset);
        grew |= add_cut(b, link.b_first + offset);
      }
      if (std::max(a.size(), b.size()) > kMostPieces + 1) return false;
    }
  }
  return true;
}

// An operand that is left unlinked goes through shared memory.
void Columns::cut() {
  parents_.resize(program_.size());
  std::iota(parents_.begin(), parents_.end(), 0);
  std::vector<std::vector<Link>> offers;
  const auto meet = [&](Value user, Value operand) {
    std::vector<Link> links = links_of(user, operand);
    const Index width = program_[user].width;
    if (links.size() == 1 && links[0].width == width && program_[links[0].b].width == width) {
      const auto [older, newer] = std::minmax({group_of(user), group_of(links[0].b)});
      parents_[newer] = older;
    } else if (!links.empty() && links.size() <= kMostPieces) {
      offers.push_back(std::move(links));
    }
  };
  for (Value value = 0; value < program_.size(); ++value) {
    if (!held_[value] || !cell::is_elementwise(program_[value].op)) continue;
    for (const Value operand : program_[value].operands) meet(value, operand);
  }
  for (const auto [state, next] : program_.updates()) meet(state, next);

  std::vector<Index> members(program_.size());
  cuts_.resize(program_.size());
  for (Value value = 0; value < program_.size(); ++value) {
    if (held_[value] && members[group_of(value)]++ == 0)
      cuts_[group_of(value)] = {0, static_cast<int>(program_[value].width)};
  }
  std::vector<Link> taken;
  for (const std::vector<Link>& offer : offers) {
    Cuts cuts = cuts_;
    std::vector<Link> links = taken;
    links.insert(links.end(), offer.begin(), offer.end());
    if (!spread(cuts, links)) continue;
    Index idle = 0;
    for (Value group = 0; group < program_.size(); ++group)
      idle += members[group] * (turns_of(cuts[group]) - turns_of(cuts_[group]));
    if (idle > kBarrierCost) continue;
    cuts_ = std::move(cuts);
    taken = std::move(links);
  }
}

}  // namespace recurra::gpu::scan

#include "backends/gpu/scan/schedule.hpp"

#include <algorithm>
#include <map>

namespace recurra::gpu::scan {
namespace {

Index operations_of(const Node& node) {
  using cell::Op;
  if (node.kind == Node::constant || node.kind == Node::state) return 0;
  if (node.kind == Node::total || node.kind == Node::collect) return 16;
  if (node.kind != Node::apply) return 3;
  return node.op == Op::divide || node.op == Op::power || node.op >= Op::sigmoid ? 12 : 1;
}

}  // namespace

// Effects come as soon as they can, since other threads wait for them. A node comes when it is first needed.
Schedule::Schedule(const Lowered& lowered, Keeping keeping)
    : keeping(keeping), lives(lowered.nodes.size()), meetings(lowered.stages.size() + 1) {
  const bool in_registers = keeping == Keeping::registers;
  for (const Effect& effect : lowered.effects) lives[effect.node].used.insert(effect.phase);
  for (auto number = std::ssize(lives) - 1; number >= 0; --number) {
    const Node& node = lowered.nodes[number];
    Life& life = lives[number];
    meetings[node.ready.segment] = std::max(meetings[node.ready.segment], node.ready.meetings);
    life.kept = node.kind == Node::state;
    if (life.used.empty()) continue;
    const bool once = node.invariant && in_registers && node.kind != Node::constant;
    life.fresh = !once && node.operands.empty() && node.kind != Node::total && node.kind != Node::collect;
    life.fetched = in_registers && node.kind == Node::load && !node.invariant;
    if (life.fresh) continue;
    life.made = once ? kBeforeSteps : (node.kind == Node::total ? node.ready : *life.used.begin());
    for (const int operand : node.operands) lives[operand].used.insert(life.made);
  }
  place_effects(lowered);
  for (const Map& map : lowered.maps) {
    if (!span_of(map).is_run) tables_.push_back(static_cast<int>(map.size()));
  }
  for (Life& life : lives) life.kept |= !life.fresh && !life.used.empty() && *life.used.rbegin() != life.made;
}

// A commit waits for the last use of its state. Its own value may be another state, whose commit must then wait too.
void Schedule::place_effects(const Lowered& lowered) {
  for (const Effect& effect : lowered.effects) effects.push_back(effect.phase);
  for (bool grew = true; std::exchange(grew, false);) {
    for (std::size_t i = 0; i < effects.size(); ++i) {
      const Effect& effect = lowered.effects[i];
      if (effect.kind != Effect::commit || lives[effect.target].used.empty()) continue;
      effects[i] = std::max(effects[i], *lives[effect.target].used.rbegin());
      grew |= lives[effect.node].used.insert(effects[i]).second;
    }
  }
}

Schedule::Load Schedule::load(const Lowered& lowered, int threads) const {
  Load load;
  std::map<Phase, Index> changes;
  for (std::size_t i = 0; i < lives.size(); ++i) {
    const Node& node = lowered.nodes[i];
    const Life& life = lives[i];
    const Index turns = divide_up(node.width, threads);
    if (life.kept) load.kept += turns;
    if (life.fetched || node.kind == Node::state || (life.kept && life.made == kBeforeSteps)) {
      changes[kBeforeSteps] += turns;
    } else if (life.kept) {
      changes[life.made] += turns;
      changes[*life.used.rbegin()] -= turns;
    }
    if (!life.used.empty() && life.made != kBeforeSteps) load.operations += turns * operations_of(node);
  }
  for (const int width : tables_) changes[kBeforeSteps] += divide_up(width, threads);
  for (Index held = 0; const auto& [phase, change] : changes) load.registers = std::max(load.registers, held += change);
  for (const Effect& effect : lowered.effects) load.operations += 3 * divide_up(lowered.width_of(effect), threads);
  return load;
}

}  // namespace recurra::gpu::scan

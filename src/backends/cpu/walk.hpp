#pragma once

#include <array>
#include <span>

#include "backends/cpu/jobs.hpp"
#include "core/tensors.hpp"

namespace recurra::cpu {

constexpr Index kMaxGroup = 128;
constexpr Index kMaxChunk = 256;
constexpr Index kSoloChunk = 48;  // even, so that every chunk starts with an upward step

// Writes the sequences, longest first. Only a padded batch needs this: the others are in that order.
void rank_by_length(const Batch& batch, Index* ranking);

// Sequences that step together, longest first, so that those alive at any step come first.
class Group {
 public:
  // Takes the ranks slice + i * slices for i in `places`: dealt like cards, so that slices have equal work.
  Group(const Inputs& inputs, const Index* ranking, const Job& job, Range places, bool reversed);

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index sequence(Index i) const { return sequences_[i]; }
  [[nodiscard]] Index length(Index i) const { return lengths_[i]; }
  [[nodiscard]] Index row(Index i, Index time) const { return batch_.offset(time) + sequences_[i]; }
  [[nodiscard]] Range padding(Index i) const {
    return {lengths_[i], batch_.kind() == BatchKind::padded ? batch_.steps() : lengths_[i]};
  }

  // "First", "next" and so on follow the layer's direction.
  [[nodiscard]] bool reversed() const { return reversed_; }
  [[nodiscard]] Index first_time(Index i) const { return reversed_ ? lengths_[i] - 1 : 0; }
  [[nodiscard]] Index last_time(Index i) const { return reversed_ ? 0 : lengths_[i] - 1; }
  [[nodiscard]] Index next(Index time) const { return reversed_ ? time - 1 : time + 1; }
  [[nodiscard]] Index previous(Index time) const { return reversed_ ? time + 1 : time - 1; }

  // Whether this step, which must exist, starts from zeros. A flag marks the boundary before its own step in time.
  [[nodiscard]] bool starts_afresh(Index i, Index time) const {
    const Index flagged = reversed_ ? time + 1 : time;
    return resets_ != nullptr && flagged < lengths_[i] && resets_[row(i, flagged)] != 0;
  }

 private:
  const Batch& batch_;
  const std::uint8_t* resets_;
  bool reversed_;
  Index size_;
  std::array<Index, kMaxGroup> sequences_;
  std::array<Index, kMaxGroup> lengths_;
};

template <class Function>
void for_each_group(const Inputs& inputs, const Index* ranking, const Job& job, bool reversed,
                    const Function& function) {
  const Range places = {0, divide_up(inputs.batch->size() - job.slice, job.slices)};
  const Index groups = divide_up(places.size(), kMaxGroup);
  for (Index group = 0; group < groups; ++group) {
    function(Group(inputs, ranking, job, places.part(group, groups), reversed));
  }
}

// Takes a group through a pass, a chunk of steps at a time. A chunk has a slot for each step of each live sequence, and
// none for padding. The large products run once a chunk, so their operands stay in cache and scratch is bounded.
class Walk {
 public:
  struct Step {
    Index time;
    Index alive;  // the group's first so many sequences
    Index slot;   // of the first
  };

  Walk(const Group& group, Pass pass, Index capacity);

  // Returns false when no step is left.
  bool next_chunk();

  [[nodiscard]] std::span<const Step> steps() const { return {steps_.data(), step_count_}; }
  [[nodiscard]] Index slots() const { return slots_; }
  // The row of the tensors that each slot stands for.
  [[nodiscard]] const Index* rows() const { return rows_.data(); }

 private:
  const Group& group_;
  Index capacity_;
  Index stride_;
  Index time_;
  Index alive_ = 0;
  Index slots_ = 0;
  std::size_t step_count_ = 0;
  std::array<Step, kMaxChunk> steps_;
  std::array<Index, kMaxChunk> rows_;
};

}  // namespace recurra::cpu

#include "backends/cpu/walk.hpp"

#include <numeric>

namespace recurra::cpu {

void rank_by_length(const Batch& batch, Index* ranking) {
  std::iota(ranking, ranking + batch.size(), Index{0});
  // std::stable_sort would allocate.
  std::sort(ranking, ranking + batch.size(), [&](Index a, Index b) {
    return batch.length(a) != batch.length(b) ? batch.length(a) > batch.length(b) : a < b;
  });
}

Group::Group(const Inputs& inputs, const Index* ranking, const Job& job, Range places, bool reversed)
    : batch_(*inputs.batch), resets_(inputs.resets), reversed_(reversed), size_(places.size()) {
  for (Index i = 0; i < size_; ++i) {
    const Index rank = job.slice + (places.first + i) * job.slices;
    sequences_[i] = batch_.kind() == BatchKind::padded ? ranking[rank] : rank;
    lengths_[i] = batch_.length(sequences_[i]);
  }
}

Walk::Walk(const Group& group, Pass pass, Index capacity)
    : group_(group),
      capacity_(capacity),
      stride_(group.reversed() == (pass == Pass::forward) ? -1 : 1),
      time_(stride_ > 0 ? 0 : group.length(0) - 1) {}

bool Walk::next_chunk() {
  slots_ = 0;
  step_count_ = 0;
  for (; time_ >= 0 && time_ < group_.length(0); time_ += stride_) {
    while (alive_ < group_.size() && group_.length(alive_) > time_) {
      ++alive_;
    }
    while (group_.length(alive_ - 1) <= time_) {
      --alive_;
    }
    if (slots_ + alive_ > capacity_) {
      break;
    }
    steps_[step_count_++] = {time_, alive_, slots_};
    for (Index i = 0; i < alive_; ++i) {
      rows_[slots_++] = group_.row(i, time_);
    }
  }
  return slots_ > 0;
}

}  // namespace recurra::cpu

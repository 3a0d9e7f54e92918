#include "backends/cpu/split.hpp"

#include <algorithm>

#include "backends/cpu/walk.hpp"

namespace recurra::cpu {
namespace {

// Rough figures for a current server core. Times are in cycles.
constexpr double kCacheBytes = 1 << 20;
constexpr double kCachedBytesPerCycle = 32;
constexpr double kUncachedBytesPerCycle = 20;
constexpr double kExchangedBytesPerCycle = 8;
constexpr double kRelayedBytesPerCycle = 4;  // a line at a time, as the cells ask for them
constexpr double kMultiplyAdd = 0.75;        // of a vector, as are the next three
constexpr double kStore = 4;
constexpr double kGate = 15;
constexpr double kGradientTotal = 20;
constexpr double kMeeting = 1000;
constexpr double kMeetingPerMember = 100;
constexpr double kStartingThreads = 20000;

// In backward, every slice has its own totals of the weight gradients.
constexpr double kMaxTotalsBytes = 256 << 20;

class Estimate {
 public:
  Estimate(const Problem& problem, Index layer, Pass pass, const Arithmetic& arithmetic)
      : problem_(problem),
        backward_(pass == Pass::backward),
        arithmetic_(arithmetic),
        lanes_(static_cast<double>(arithmetic.lanes)),
        unit_vectors_(divide_up(problem.hidden, arithmetic.lanes)),
        real_bytes_(problem.type == DataType::float64 ? 8 : 4),
        gates_(counts_of(problem.cell).gates),
        recurrent_depth_(gates_ * static_cast<double>(problem.state_width()) + static_cast<double>(problem.projection)),
        input_depth_(gates_ * static_cast<double>(problem.input_width(layer))) {}

  [[nodiscard]] Index max_members() const { return unit_vectors_; }

  [[nodiscard]] bool fits(const Split& split) const {
    const double weights = static_cast<double>(problem_.hidden) * (recurrent_depth_ + input_depth_);
    return !backward_ || split.slices == 1 || split.jobs() * weights * sizeof(double) <= kMaxTotalsBytes;
  }

  [[nodiscard]] double cycles(const Split& split) const {
    const auto steps = static_cast<double>(problem_.steps);
    const double rows = std::max(1.0, static_cast<double>(divide_up(problem_.batch, split.slices) * problem_.rows) /
                                          (static_cast<double>(problem_.batch) * steps));
    const auto vectors = static_cast<double>(divide_up(unit_vectors_, split.members));
    const double weights = vectors * (recurrent_depth_ + input_depth_);

    const double recurrence = std::max(reading(vectors, /*to_and_fro=*/!backward_),
                                       rows * vectors * recurrent_depth_ * kMultiplyAdd / arithmetic_.recurrent_speed);
    const double large_products =
        rows * (vectors * input_depth_ + (backward_ ? weights : 0)) * kMultiplyAdd / arithmetic_.input_speed;
    const double step = split.solo
                            ? solo_step(split.members)
                            : recurrence + large_products + rows * vectors * gates_ * kGate + meetings(split, rows);

    const double first_reading = weights * lanes_ * real_bytes_ / kUncachedBytesPerCycle;
    const double job = steps * step + first_reading + (backward_ ? weights * kGradientTotal : 0);
    return job * static_cast<double>(divide_up(split.jobs(), split.crews)) +
           (split.threads() > 1 ? kStartingThreads : 0);
  }

 private:
  // The recurrent weights of so many vectors of units. If they overflow the cache, only turning back finds any there.
  [[nodiscard]] double reading(double vectors, bool to_and_fro) const {
    const double bytes =
        vectors * recurrent_depth_ * lanes_ * real_bytes_ * static_cast<double>(arithmetic_.weight_bytes) / 4;
    const double cached = bytes <= kCacheBytes ? bytes : (to_and_fro ? kCacheBytes : 0);
    return cached / kCachedBytesPerCycle + (bytes - cached) / kUncachedBytesPerCycle;
  }

  [[nodiscard]] double solo_step(int members) const {
    const auto vectors = static_cast<double>(unit_vectors_);
    const double recurrence = reading(vectors, /*to_and_fro=*/false) / 2 + vectors * gates_ * kGate;
    const double projection = vectors * (input_depth_ * kMultiplyAdd / arithmetic_.input_speed + gates_ * kStore);
    if (members == 1) {
      return recurrence + projection;
    }
    const double relayed = recurrence + vectors * gates_ * lanes_ * real_bytes_ / kRelayedBytesPerCycle;
    // The recurrence waits for its first chunk.
    const auto chunks = static_cast<double>(divide_up(problem_.steps, kSoloChunk));
    const double first = recurrence + projection / members;
    return (first + (chunks - 1) * std::max(relayed, projection / (members - 1))) / chunks + kMeeting / kSoloChunk;
  }

  [[nodiscard]] double meetings(const Split& split, double rows) const {
    if (split.members == 1) {
      return 0;
    }
    const double exchanged = rows * static_cast<double>(problem_.hidden) * (backward_ ? gates_ : 1) * real_bytes_;
    return (problem_.projection > 0 ? 2 : 1) * (kMeeting + kMeetingPerMember * split.members) +
           exchanged / kExchangedBytesPerCycle;
  }

  const Problem& problem_;
  bool backward_;
  Arithmetic arithmetic_;
  double lanes_;
  Index unit_vectors_;
  double real_bytes_;
  double gates_;
  double recurrent_depth_;  // weights a hidden unit, as is the next
  double input_depth_;
};

}  // namespace

Split choose_split(const Problem& problem, Index layer, Pass pass, const Arithmetic& arithmetic, bool may_run_solo) {
  const Estimate estimate(problem, layer, pass, arithmetic);
  Split best = {.directions = problem.directions(), .solo = may_run_solo && problem.batch == 1};
  double least = estimate.cycles(best);
  const auto consider = [&](const Split& split) {
    if (const double cycles = estimate.cycles(split); cycles < least && estimate.fits(split)) {
      least = cycles;
      best = split;
    }
  };
  for (int side_by_side = 1; side_by_side <= problem.directions(); ++side_by_side) {
    for (int slices = 1; slices <= problem.batch && side_by_side * slices <= problem.threads; ++slices) {
      Split split = {.directions = problem.directions(), .slices = slices, .crews = side_by_side * slices};
      for (; split.threads() <= problem.threads && split.members <= estimate.max_members(); ++split.members) {
        const bool alone = may_run_solo && slices == problem.batch;
        // One thread always runs one sequence solo, however many steps it has: a stream then rounds as a whole call
        // does.
        if (!alone || split.members > 1) {
          consider(split);
        }
        if (alone) {
          consider({split.directions, split.slices, split.crews, split.members, /*solo=*/true});
        }
      }
    }
  }
  return best;
}

}  // namespace recurra::cpu

#include "backends/gpu/planner.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/gpu/layer/layer_pass.hpp"
#include "backends/gpu/recurrence/interleaved/family.hpp"
#include "backends/gpu/recurrence/mma/family.hpp"
#include "backends/gpu/recurrence/portable/family.hpp"
#include "backends/gpu/recurrence/single_step/family.hpp"
#include "backends/gpu/recurrence/stepwise/family.hpp"
#include "backends/gpu/recurrence/warp/family.hpp"
#include "backends/gpu/recurrence/wide/family.hpp"

namespace recurra::gpu {
namespace {

constexpr std::array kFamilies = {
    std::pair<std::string_view, Family>{"mma", mma::candidates},
    std::pair<std::string_view, Family>{"interleaved", interleaved::candidates},
    std::pair<std::string_view, Family>{"warp", warp::candidates},
    std::pair<std::string_view, Family>{"wide", wide::candidates},
    std::pair<std::string_view, Family>{"portable", portable::candidates},
    std::pair<std::string_view, Family>{"single_step", single_step::candidates},
    std::pair<std::string_view, Family>{"stepwise", stepwise::candidates},
};

// Each costs a compilation, so after this many of one family and resident strategy, the rest of those go untried.
constexpr int kMostRefusals = 3;

Candidates ranked(const Task& task) {
  Candidates all;
  for (const auto& [name, family] : kFamilies) {
    if (!task.request.allows_family(task.pass, name)) continue;
    for (auto& candidate : family(task)) all.emplace_back(std::move(candidate))->family = name;
  }
  if (task.request.window())
    std::erase_if(all, [](const auto& each) { return each->offer.layers > 1 && each->offer.window_steps == 0; });
  std::ranges::stable_sort(all, {}, [](const auto& candidate) { return candidate->offer.cycles; });
  return all;
}

// A stage that the request asks for by its number of layers wins over any other, the more so in both passes.
double cycles_of(const PlannedStage& stage, const Request& request) {
  if (!stage.forward) return std::numeric_limits<double>::infinity();
  const Offer& offer = stage.forward->offer;
  const bool asked = request.layers() == offer.layers || (request.window() && offer.window_steps > 0);
  const double inner = stage.inner_backward ? (offer.layers - 1) * stage.inner_backward->offer.cycles : 0;
  const double backward = stage.backward ? stage.backward->offer.cycles + inner : 0;
  return (offer.cycles + backward) * (asked ? (stage.inner_backward ? 1e-3 : 1e-6) : 1);
}

}  // namespace

std::string request_for(const Candidate& candidate) {
  const Offer& offer = candidate.offer;
  const std::string settings = candidate.settings();
  return text(name_of(offer.strategy), ":family=", candidate.family, settings.empty() ? "" : ",", settings,
              offer.layers > 1 ? text(",layers=", offer.layers) : "",
              offer.window_steps > 0 ? text(",window=", offer.window_steps) : "");
}

std::vector<const Candidate*> candidates_of(const std::vector<PlannedStage>& stages) {
  std::vector<const Candidate*> candidates;
  for (const PlannedStage& stage : stages) {
    for (const Candidate* candidate : {stage.forward.get(), stage.backward.get(), stage.inner_backward.get()}) {
      if (candidate != nullptr && std::ranges::find(candidates, candidate) == candidates.end())
        candidates.push_back(candidate);
    }
  }
  return candidates;
}

std::vector<KernelSource> sources_of(const std::vector<PlannedStage>& stages) {
  std::vector<KernelSource> sources;
  for (const Candidate* candidate : candidates_of(stages))
    std::ranges::move(candidate->sources(), std::back_inserter(sources));
  const Task& task = stages.front().forward->task;
  std::ranges::move(sources_around(task.problem, task.device()), std::back_inserter(sources));
  return sources;
}

Planner::Planner(Problem problem, Hardware hardware)
    : problem_(std::move(problem)),
      hardware_(share_of(std::move(hardware), problem_.multiprocessors)),
      request_(problem_.backend) {
  problem_.tf32 &= hardware_.properties.tf32;
  const bool overlaps = problem_.directions() == 1 && !problem_.drops();
  const auto most_layers = static_cast<int>(overlaps ? std::min<Index>(problem_.layers, kMostPlanes) : 1);
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    if (pass == Pass::backward && !problem_.training) continue;
    for (const Index width : {problem_.input, problem_.input_width(problem_.layers - 1)}) {
      if (!candidates_.contains({pass, width}))
        candidates_[{pass, width}] = ranked({problem_, hardware_, request_, pass, width, most_layers});
    }
  }
}

const Candidates& Planner::candidates(Pass pass, Index layer) const {
  return candidates_.at({pass, problem_.input_width(layer)});
}

// With no candidates, if either pass has none that will do.
PlannedStage Planner::cheapest(Index first_layer, int layers) const {
  const auto first = [&](Pass pass, Index layer, int count) {
    const Candidates& all = candidates(pass, layer);
    const auto found = std::ranges::find(all, count, [](const auto& candidate) { return candidate->offer.layers; });
    return found == all.end() ? nullptr : *found;
  };
  const auto forward = first(Pass::forward, first_layer, layers);
  if (!problem_.training) return {first_layer, forward, nullptr, nullptr};
  PlannedStage at_once = {first_layer, forward, first(Pass::backward, first_layer, layers), nullptr};
  if (!at_once.backward) at_once = {};
  if (layers == 1) return at_once;
  const PlannedStage in_turn = {first_layer, forward, first(Pass::backward, first_layer, 1),
                                first(Pass::backward, first_layer + 1, 1)};
  const bool exists = in_turn.backward && in_turn.inner_backward;
  return exists && cycles_of(in_turn, request_) < cycles_of(at_once, request_) ? in_turn : at_once;
}

std::vector<PlannedStage> Planner::stages() const {
  // From each layer to the top: the least cycles, and the stage to begin with.
  std::vector<std::pair<double, PlannedStage>> best(problem_.layers + 1);
  for (Index layer = problem_.layers - 1; layer >= 0; --layer) {
    best[layer].first = std::numeric_limits<double>::infinity();
    for (int layers = 1; layers <= std::min<Index>(kMostPlanes, problem_.layers - layer); ++layers) {
      const PlannedStage stage = cheapest(layer, layers);
      const double cycles = cycles_of(stage, request_) + best[layer + layers].first;
      if (cycles <= best[layer].first && std::isfinite(cycles)) best[layer] = {cycles, stage};
    }
  }
  if (!best.front().second.forward) {
    fail(first_refusal_.empty() ? ErrorKind::unsupported : ErrorKind::device, "the back end '", problem_.backend,
         "' cannot run this ", name_of(problem_.cell), " of ", problem_.hidden, " hidden units on ",
         hardware_.properties.name, ": ",
         first_refusal_.empty() ? "it has no kernel for this size and precision" : first_refusal_,
         problem_.backend == "auto" ? "" : "; use 'auto'");
  }
  std::vector<PlannedStage> stages;
  for (Index layer = 0; layer < problem_.layers; layer += stages.back().forward->offer.layers)
    stages.push_back(best[layer].second);
  return stages;
}

void Planner::refuse(const Candidate& refused, const std::string& cause) {
  if (first_refusal_.empty()) first_refusal_ = cause;
  const Offer offer = refused.offer;
  const std::type_index family = typeid(refused);
  const bool all = ++refusals_[{family, offer.strategy}] >= kMostRefusals;
  const std::vector<KernelSource> sources = refused.sources();
  for (auto& [key, candidates] : candidates_) {
    if (key.first != refused.task.pass) continue;
    std::erase_if(candidates, [&](const auto& each) {
      const Candidate& other = *each;
      if (family != typeid(other) || other.offer.strategy != offer.strategy) return false;
      if (offer.strategy == Strategy::stepwise) return other.offer.layers == offer.layers && other.sources() == sources;
      return all || (other.offer.team_blocks == offer.team_blocks && other.offer.layers == offer.layers);
    });
  }
}

std::string Planner::explain(const Candidate& candidate) const {
  if (!first_refusal_.empty()) {
    return text(candidate.description(), "; the best that runs, since ",
                first_refusal_.substr(0, first_refusal_.find('\n')));
  }
  const Candidates& rivals = candidates_.at({candidate.task.pass, candidate.task.input_width});
  const bool alone =
      std::ranges::all_of(rivals, [](const auto& each) { return each->offer.strategy == Strategy::stepwise; });
  return text(candidate.description(), "; ",
              request_.forces_strategy() ? "as asked"
                                         : (alone ? "the weights do not fit on chip" : "the shortest estimated time"));
}

}  // namespace recurra::gpu

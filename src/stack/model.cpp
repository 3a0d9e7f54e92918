#include "stack/model.hpp"

#include <algorithm>
#include <cstring>
#include <deque>

#include "core/limits.hpp"
#include "stack/operands.hpp"

namespace recurra {
namespace {

Problem shaped(const Problem& problem, const Batch& batch, int threads) {
  Problem call = with_batch(problem, batch);
  call.threads = threads;
  check(call);
  return call;
}

void check_servable(const Problem& problem) {
  if (problem.type != DataType::float32) {
    fail(ErrorKind::unsupported, "the data type is ", name_of(problem.type), "; a model takes float32");
  }
  if (problem.device_kind != DeviceKind::cpu) {
    fail(ErrorKind::unsupported, "a model runs on the CPU; use a plan for a GPU");
  }
  if (problem.training || problem.resets || problem.dropout > 0) {
    fail(ErrorKind::unsupported, "a model has no training, resets or dropout; leave them out, or use a plan");
  }
}

void check_variant(const Problem& problem, const CellOptions& variant, std::span<const void* const> peepholes) {
  check(problem, variant);
  const Index needed = variant.peepholes ? problem.layers * problem.directions() : 0;
  if (std::ssize(peepholes) != needed) {
    fail(ErrorKind::invalid_argument, "there are ", peepholes.size(), " sets of peepholes; this model needs ", needed);
  }
}

Problem checked(const Problem& problem, const ModelWeights& given) {
  Problem served = shaped(problem, Batch::dense(1, 1), problem.threads);
  check_servable(served);
  check_variant(served, given.variant, given.peepholes);
  check(served, given.weights);
  return served;
}

void check_streamable(const Problem& problem) {
  if (problem.direction != Direction::forward) {
    fail(ErrorKind::invalid_argument, "this model runs ",
         problem.direction == Direction::both ? "in both directions" : "in reverse",
         ", so it needs steps that a stream has yet to see; run it on whole sequences");
  }
}

// A stream takes steps together until they have this many rows, which share one read of the input weights.
constexpr Index kStreamRows = 16;

void copy_in(const float* from, std::span<float> to) {
  if (from == nullptr) {
    std::ranges::fill(to, 0.0F);
  } else {
    std::copy_n(from, to.size(), to.begin());
  }
}

}  // namespace

struct Model::Parts {
  Problem problem;
  std::unique_ptr<cpu::PackedWeights> packed;
  std::vector<Weights> no_weights;  // what calls pass in their place
};

Model::Model(const Problem& problem, const ModelWeights& given) {
  const Problem served = checked(problem, given);
  parts_ = std::make_shared<Parts>(
      Parts{served, cpu::pack_weights(served, given), std::vector<Weights>(given.weights.size())});
}

Model Model::quantized(const Problem& problem, const ModelWeights& given, Precision precision) {
  checked(problem, given);
  std::deque<cpu::QuantizedMatrix> matrices;
  const auto replace = [&](const void*& matrix, Index rows, Index depth, Precision chosen) {
    matrices.push_back(cpu::quantize(static_cast<const float*>(matrix), rows, depth, chosen));
    matrix = matrices.back().elements.data();
    return matrices.back().coding();
  };
  std::vector<Weights> weights(given.weights.begin(), given.weights.end());
  std::vector<WeightsOf<Coding>> codings(weights.size());
  const Index rows = counts_of(problem.cell).gates * problem.hidden;
  for (Index i = 0; i < std::ssize(weights); ++i) {
    const Index layer = i / problem.directions();
    codings[i].input =
        replace(weights[i].input, rows, problem.input_width(layer),
                layer == 0 ? cpu::first_input_precision(precision, problem.input, problem.hidden) : precision);
    codings[i].recurrent = replace(weights[i].recurrent, rows, problem.state_width(), precision);
    codings[i].projection = replace(weights[i].projection, problem.projection, problem.hidden, precision);
  }
  return {problem, {weights, codings, given.variant, given.peepholes}};
}

const Problem& Model::problem() const { return parts_->problem; }

std::unique_ptr<Plan> Model::plan(const Batch& batch, int threads) const {
  const Problem call = shaped(problem(), batch, threads);
  return std::make_unique<Plan>(call, parts_->packed->backend(call));
}

void Model::run(Inputs inputs, const Outputs& outputs, int threads) const {
  const auto call = plan(*inputs.batch, threads);
  const KeptMemory workspace(call->workspace_bytes(Pass::forward));
  inputs.weights = parts_->no_weights;
  call->forward({.workspace = workspace.data()}, inputs, outputs);
}

Stream::Stream(Model model, Index sequences) : model_(std::move(model)) {
  check_streamable(model_.problem());
  Index workspace = 0;
  for (Index steps = 1; steps == 1 || (sequences > 0 && steps / 2 * sequences < kStreamRows); steps *= 2) {
    const Batch batch = Batch::dense(steps, sequences);
    lengths_.push_back({batch, model_.plan(batch, 1)});
    workspace = std::max(workspace, lengths_.back().plan->workspace_bytes(Pass::forward));
  }
  const auto h = static_cast<std::size_t>(problem().layers * sequences * problem().state_width());
  const auto c =
      static_cast<std::size_t>(problem().cell == CellKind::lstm ? problem().layers * sequences * problem().hidden : 0);
  const Index bytes = workspace + static_cast<Index>(states_.size() * (h + c) * sizeof(float));
  try {
    memory_.emplace(bytes);
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::out_of_memory, "a stream of ", sequences, " sequences needs ", divide_up(bytes, 1 << 20),
         " MiB, which is more memory than there is; use a smaller batch");
  }
  // The workspace too, so that the first step takes no page fault.
  std::memset(memory_->data(), 0, bytes);
  auto* next = static_cast<float*>(advance(memory_->data(), workspace));
  for (State& state : states_) {
    state = {{next, h}, {c > 0 ? next + h : nullptr, c}};
    next += h + c;
  }
}

void Stream::run(Index steps, const float* x, float* y) {
  check_range("the number of steps", steps, 0, kMaxRows);
  for (auto length = lengths_.rbegin(); length != lengths_.rend(); ++length) {
    for (const auto& [batch, plan] = *length; steps >= batch.steps(); steps -= batch.steps()) {
      const State& before = states_[current_];
      const State& after = states_[1 - current_];
      plan->forward(
          {.workspace = memory_->data()},
          {.batch = &batch, .weights = model_.parts_->no_weights, .x = x, .h0 = before.h.data(), .c0 = before.c.data()},
          {.y = y, .hn = after.h.data(), .cn = after.c.data()});
      current_ = 1 - current_;
      x += batch.rows() * problem().input;
      y += batch.rows() * problem().output_width();
    }
  }
}

void Stream::get_state(float* h, float* c) const {
  check_cell_state(c);
  if (h != nullptr) {
    std::ranges::copy(states_[current_].h, h);
  }
  if (c != nullptr) {
    std::ranges::copy(states_[current_].c, c);
  }
}

void Stream::set_state(const float* h, const float* c) {
  check_cell_state(c);
  copy_in(h, states_[current_].h);
  copy_in(c, states_[current_].c);
}

void Stream::reset(std::span<const Index> sequences) {
  const Index size = problem().batch;
  for (const Index sequence : sequences) {
    if (sequence < 0 || sequence >= size) {
      fail(ErrorKind::invalid_argument, "there is no sequence ", sequence, "; this stream has ", size,
           ", numbered from 0");
    }
  }
  for (const Index sequence : sequences) {
    for (const std::span<float> state : {states_[current_].h, states_[current_].c}) {
      const Index width = std::ssize(state) / (problem().layers * size);
      for (Index layer = 0; layer < problem().layers; ++layer) {
        std::ranges::fill(state.subspan((layer * size + sequence) * width, width), 0.0F);
      }
    }
  }
}

void Stream::check_cell_state(const float* c) const {
  if (c != nullptr && problem().cell != CellKind::lstm) {
    fail(ErrorKind::invalid_argument, "c is given, but a ", name_of(problem().cell),
         " cell has no cell state; pass null");
  }
}

}  // namespace recurra

#include "backends/cpu/cpu.hpp"

#include <optional>

#include "backends/cpu/backward.hpp"
#include "backends/cpu/choice.hpp"
#include "backends/cpu/dropout.hpp"
#include "backends/cpu/forward.hpp"
#include "core/memory.hpp"

namespace recurra::cpu {
namespace {

std::string describe(const Split& split) {
  if (split.threads() == 1) {
    return "one thread";
  }
  return text(split.threads(), " threads: directions x batch slices x ",
              split.solo ? "the recurrence and its feeders = " : "shares of the hidden units = ",
              split.crews / split.slices, " x ", split.slices, " x ", split.members);
}

template <class Real>
std::string describe(const Layer<Real>& layer) {
  if (layer.by_input.in_place && layer.by_state.in_place) {
    return "weights read in place, as the call is short";
  }
  const bool paired = layer.by_input.group > 1 || layer.by_state.group > 1;
  return text("packed ", layer.by_input.in_place ? "recurrent " : (layer.by_state.in_place ? "input " : ""), "weights",
              paired ? ", multiplied in bfloat16" : "");
}

template <class Real>
class CpuStage final : public Stage {
 public:
  CpuStage(const Problem& problem, Index layer, const char* name, const Kernels<Real>& kernels,
           std::optional<Prepacked<Real>> prepacked)
      : name_(name), index_(layer), forward_(problem, layer, kernels, prepacked) {
    if (problem.training) {
      backward_.emplace(problem, layer, kernels);
    }
  }

  [[nodiscard]] Index layers() const override { return 1; }
  [[nodiscard]] Index reserve_bytes() const override { return forward_.layer().reserve_bytes(); }
  [[nodiscard]] Index scratch_bytes(Pass pass) const override {
    if (pass == Pass::forward) {
      return forward_.scratch_bytes();
    }
    return backward_ ? backward_->scratch_bytes() : 0;
  }

  [[nodiscard]] Explanation explain(Pass pass) const override {
    const Layer<Real>& layer = pass == Pass::forward ? forward_.layer() : backward_.value().layer();
    return {name_, text(describe(layer), layer.split.solo ? ", half of the recurrent ones read at each step" : "",
                        "; chunks of ", layer.chunk, " rows; ", describe(layer.split))};
  }

  void forward(const Call& call, const Inputs& inputs, const Outputs& outputs) const override {
    advise_huge_pages(outputs.reserve, reserve_bytes());
    forward_.run(call, inputs, outputs);
  }
  void backward(const Call& call, const Inputs& inputs, const Gradients& gradients) const override {
    const WeightsOf<Index> sizes = weight_sizes(forward_.layer().problem, index_);
    for (const WeightGradients& results : gradients.weights) {
      const auto advise = [&](const char* /*name*/, void* memory, Index elements) {
        advise_huge_pages(memory, memory == nullptr ? 0 : elements * forward_.layer().kernels.stored.bytes);
      };
      for_each_weight(advise, results, sizes);
    }
    backward_.value().run(call, inputs, gradients);
  }

 private:
  const char* name_;
  Index index_;
  Forward<Real> forward_;
  std::optional<Backward<Real>> backward_;
};

template <class Real>
class CpuBackend final : public Backend {
 public:
  CpuBackend(Problem problem, const char* name, const Kernels<Real>& kernels,
             std::vector<Prepacked<Real>> prepacked = {})
      : problem_(std::move(problem)), name_(name), kernels_(kernels), prepacked_(std::move(prepacked)) {
    if (!problem_.oversubscribe) {
      problem_.threads = usable_threads(problem_.threads);
    }
  }

  [[nodiscard]] std::unique_ptr<Stage> plan(Index first_layer, Index /*offered*/) override {
    const auto prepacked = prepacked_.empty() ? std::nullopt : std::optional(prepacked_[first_layer]);
    return std::make_unique<CpuStage<Real>>(problem_, first_layer, name_, kernels_, prepacked);
  }

  [[nodiscard]] Index table_bytes() const override {
    return problem_.batch_kind == BatchKind::padded ? problem_.batch * Index{sizeof(Index)} : 0;
  }
  void enter(const Call& call, const Batch& batch) const override {
    if (batch.kind() == BatchKind::padded) {
      rank_by_length(batch, static_cast<Index*>(call.tables));
    }
  }
  void leave() const noexcept override {}

  void dropout(const Call& /*call*/, const std::uint64_t* key, Index layer, const void* in, void* out) const override {
    apply_dropout(problem_, kernels_.stored, *key, layer, in, out);
  }
  void zero(const Call& /*call*/, void* memory, Index bytes) const override {
    std::fill_n(static_cast<std::byte*>(memory), bytes, std::byte{0});
  }

 private:
  Problem problem_;
  const char* name_;
  Kernels<Real> kernels_;
  std::vector<Prepacked<Real>> prepacked_;  // by layer, or none
};

class CpuPackedWeights final : public PackedWeights {
 public:
  CpuPackedWeights(const Problem& problem, const ModelWeights& given)
      : choice_(problem.backend), kernels_(choice_.set().single_precision(problem.cell, DataType::float32)) {
    const OnnxCells* variant =
        given.variant.plain() ? nullptr : &variant_.emplace(problem, given.variant, choice_.set());
    const auto codings = [&](Index index) {
      return given.codings.empty() ? WeightsOf<Coding>{} : given.codings[index];
    };
    Arena arena;
    std::vector<Index> offsets;
    for (Index layer = 0; layer < problem.layers; ++layer) {
      const WeightsOf<Coding> coded = codings(layer * problem.directions());
      layers_.push_back(
          {nullptr, variant, multiplier(coded.input), multiplier(coded.recurrent), multiplier(coded.projection)});
      offsets.push_back(arena.take(Forward<float>(problem, layer, kernels_, layers_.back()).weights_bytes()));
    }
    void* const memory = memory_.emplace(arena.size()).data();
    for (Index layer = 0, index = 0; layer < problem.layers; ++layer) {
      layers_[layer].memory = advance(memory, offsets[layer]);
      const Forward<float> forward(problem, layer, kernels_, layers_[layer]);
      for (int direction = 0; direction < problem.directions(); ++direction, ++index) {
        forward.prepack(direction, given.weights[index], codings(index),
                        given.variant.peepholes ? given.peepholes[index] : nullptr);
      }
    }
  }

  [[nodiscard]] std::unique_ptr<Backend> backend(const Problem& problem) const override {
    return std::make_unique<CpuBackend<float>>(problem, choice_.set().name, kernels_, layers_);
  }

 private:
  [[nodiscard]] Multiplier<float> multiplier(const Coding& coding) const {
    return coding.precision == Precision::float32 ? kernels_.plain : choice_.multiplier(coding.precision);
  }

  Choice choice_;
  Kernels<float> kernels_;
  std::optional<OnnxCells> variant_;
  std::optional<Memory> memory_;
  std::vector<Prepacked<float>> layers_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Problem& problem) {
  const Choice choice(problem.backend);
  const InstructionSet& set = choice.set();
  if (problem.type == DataType::float64) {
    return std::make_unique<CpuBackend<double>>(problem, set.name, set.double_precision(problem.cell, problem.type));
  }
  Kernels<float> kernels = set.single_precision(problem.cell, problem.type);
  if (problem.type == DataType::bfloat16 && choice.multiplier(Precision::bfloat16).pack != nullptr) {
    kernels.paired = choice.multiplier(Precision::bfloat16);
  }
  return std::make_unique<CpuBackend<float>>(problem, set.name, kernels);
}

std::unique_ptr<PackedWeights> pack_weights(const Problem& problem, const ModelWeights& given) {
  return std::make_unique<CpuPackedWeights>(problem, given);
}

}  // namespace recurra::cpu

#include "backends/cpu/cpu.hpp"

#include <optional>

#include "backends/cpu/backward.hpp"
#include "backends/cpu/dropout.hpp"
#include "backends/cpu/forward.hpp"
#include "backends/cpu/processor.hpp"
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
class CpuStage final : public Stage {
 public:
  CpuStage(const Problem& problem, Index layer, const char* name, const Kernels<Real>& kernels,
           std::optional<Prepacked> prepacked)
      : name_(name), forward_(problem, layer, kernels, prepacked) {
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
    const bool in_place = pass == Pass::forward && layer.reads_weights_in_place();
    return {name_, text(in_place ? "weights read in place, as the call is short" : "packed weights",
                        layer.split.solo ? ", half of the recurrent ones read at each step" : "", "; chunks of ",
                        layer.chunk, " rows; ", describe(layer.split))};
  }

  void forward(const Call& call, const Inputs& inputs, const Outputs& outputs) const override {
    advise_huge_pages(outputs.reserve, reserve_bytes());
    forward_.run(call, inputs, outputs);
  }
  void backward(const Call& call, const Inputs& inputs, const Gradients& gradients) const override {
    backward_.value().run(call, inputs, gradients);
  }

 private:
  const char* name_;
  Forward<Real> forward_;
  std::optional<Backward<Real>> backward_;
};

template <class Real>
class CpuBackend final : public Backend {
 public:
  CpuBackend(Problem problem, const char* name, const Kernels<Real>& kernels, std::vector<Prepacked> prepacked = {})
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
  std::vector<Prepacked> prepacked_;  // by layer, or none
};

const InstructionSet& find_instruction_set(const std::string& name) {
  std::string names = "auto";
  for (const InstructionSet* set : supported_instruction_sets()) {
    if (name == "auto" || name == set->name) {
      return *set;
    }
    names += text(", ", set->name);
  }
  fail(ErrorKind::unsupported, "the back end \"", name, "\" cannot run on this CPU; choose one of ", names);
}

Kernels<float> kernels_of(const InstructionSet& set, CellKind cell, const Variant& variant) {
  Kernels<float> kernels = set.single_precision(cell, DataType::float32);
  if (!variant.plain()) {
    const VariantKernels<float> cells = set.variant(cell, variant.reset_before);
    kernels.forward = cells.forward;
    kernels.candidate = cells.candidate;
  }
  return kernels;
}

class CpuPackedWeights final : public PackedWeights {
 public:
  CpuPackedWeights(const Problem& problem, std::span<const Weights> weights, const Variant& variant,
                   std::span<const void* const> peepholes)
      : set_(find_instruction_set(problem.backend)), kernels_(kernels_of(set_, problem.cell, variant)) {
    Arena arena;
    std::vector<Index> offsets;
    for (Index layer = 0; layer < problem.layers; ++layer) {
      offsets.push_back(arena.take(Forward(problem, layer, kernels_, Prepacked{nullptr, variant}).weights_bytes()));
    }
    void* const memory = memory_.emplace(arena.size()).data();
    for (Index layer = 0, index = 0; layer < problem.layers; ++layer) {
      layers_.push_back({advance(memory, offsets[layer]), variant});
      const Forward forward(problem, layer, kernels_, layers_.back());
      for (int direction = 0; direction < problem.directions(); ++direction, ++index) {
        forward.prepack(direction, weights[index], variant.peepholes ? peepholes[index] : nullptr);
      }
    }
  }

  [[nodiscard]] std::unique_ptr<Backend> backend(const Problem& problem) const override {
    return std::make_unique<CpuBackend<float>>(problem, set_.name, kernels_, layers_);
  }

 private:
  const InstructionSet& set_;
  Kernels<float> kernels_;
  std::optional<Memory> memory_;
  std::vector<Prepacked> layers_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Problem& problem) {
  const InstructionSet& set = find_instruction_set(problem.backend);
  if (problem.type == DataType::float64) {
    return std::make_unique<CpuBackend<double>>(problem, set.name, set.double_precision(problem.cell, problem.type));
  }
  return std::make_unique<CpuBackend<float>>(problem, set.name, set.single_precision(problem.cell, problem.type));
}

std::unique_ptr<PackedWeights> pack_weights(const Problem& problem, std::span<const Weights> weights,
                                            const Variant& variant, std::span<const void* const> peepholes) {
  return std::make_unique<CpuPackedWeights>(problem, weights, variant, peepholes);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* set : supported_instruction_sets()) {
    names.emplace_back(set->name);
  }
  return names;
}

}  // namespace recurra::cpu

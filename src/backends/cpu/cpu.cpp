#include "backends/cpu/cpu.hpp"

#include <optional>

#include "backends/cpu/backward.hpp"
#include "backends/cpu/dropout.hpp"
#include "backends/cpu/forward.hpp"
#include "backends/cpu/processor.hpp"

namespace recurra::cpu {
namespace {

std::string describe(const Split& split) {
  if (split.threads() == 1) {
    return "one thread";
  }
  return text(split.threads(),
              " threads: directions x batch slices x shares of the hidden units = ", split.crews / split.slices, " x ",
              split.slices, " x ", split.members);
}

template <class Real>
class CpuStage final : public Stage {
 public:
  CpuStage(const Problem& problem, Index layer, const char* name, const Kernels<Real>& kernels)
      : name_(name), forward_(problem, layer, kernels) {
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
    const bool in_place = pass == Pass::forward && reads_weights_in_place(layer.problem);
    return {name_, text(in_place ? "weights read in place, as the call is short" : "packed weights", "; chunks of ",
                        layer.chunk, " rows; ", describe(layer.split))};
  }

  void forward(const Call& call, const Inputs& inputs, const Outputs& outputs) const override {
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
  CpuBackend(Problem problem, const char* name, const Kernels<Real>& kernels)
      : problem_(std::move(problem)), name_(name), kernels_(kernels) {}

  [[nodiscard]] std::unique_ptr<Stage> plan(Index first_layer, Index /*offered*/) override {
    return std::make_unique<CpuStage<Real>>(problem_, first_layer, name_, kernels_);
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

}  // namespace

std::unique_ptr<Backend> make_backend(const Problem& problem) {
  const InstructionSet& set = find_instruction_set(problem.backend);
  if (problem.type == DataType::float64) {
    return std::make_unique<CpuBackend<double>>(problem, set.name, set.double_precision(problem.cell, problem.type));
  }
  return std::make_unique<CpuBackend<float>>(problem, set.name, set.single_precision(problem.cell, problem.type));
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* set : supported_instruction_sets()) {
    names.emplace_back(set->name);
  }
  return names;
}

}  // namespace recurra::cpu

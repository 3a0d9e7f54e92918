#include "backends/gpu/gpu.hpp"

#include "backends/gpu/layer/backward_in_turn.hpp"
#include "backends/gpu/layer/batch_tables.hpp"
#include "backends/gpu/layer/layer_pass.hpp"
#include "backends/gpu/layer/wavefront_pass.hpp"
#include "backends/gpu/loader.hpp"
#include "backends/gpu/support/sources.hpp"
#include "math/philox.hpp"

namespace recurra::gpu {
namespace {

template <class Forward, class Backward>
class Layers final : public Stage {
 public:
  Layers(Runtime& runtime, const Problem& problem, Index first_layer, const LoadedStage& loaded)
      : loaded_(loaded), forward_(runtime, problem, first_layer, loaded.forward.offer, *loaded.forward.kernel) {
    if constexpr (std::is_same_v<Backward, BackwardInTurn>) {
      backward_.emplace(runtime, problem, first_layer, loaded);
    } else if (problem.training) {
      backward_.emplace(runtime, problem, first_layer, loaded.backward.offer, *loaded.backward.kernel);
    }
  }

  [[nodiscard]] Index layers() const override { return loaded_.forward.offer.layers; }
  [[nodiscard]] Index scratch_bytes(Pass pass) const override {
    return pass == Pass::forward ? forward_.scratch_bytes() : (backward_ ? backward_->scratch_bytes() : 0);
  }
  [[nodiscard]] Index reserve_bytes() const override { return forward_.reserve_bytes(); }
  [[nodiscard]] Explanation explain(Pass pass) const override {
    return (pass == Pass::forward ? loaded_.forward : loaded_.backward).explanation;
  }

  void forward(const Call& call, const Inputs& inputs, const Outputs& outputs) const override {
    forward_.run(call, inputs, outputs);
  }
  void backward(const Call& call, const Inputs& inputs, const Gradients& gradients) const override {
    backward_->run(call, inputs, gradients);
  }

 private:
  const LoadedStage& loaded_;
  Forward forward_;
  std::optional<Backward> backward_;
};

template <class Forward>
std::unique_ptr<Stage> make_layers(Runtime& runtime, const Problem& problem, Index first_layer,
                                   const LoadedStage& loaded) {
  if (loaded.inner_backward.kernel)
    return std::make_unique<Layers<Forward, BackwardInTurn>>(runtime, problem, first_layer, loaded);
  if (loaded.backward.offer.window_steps > 0)
    return std::make_unique<Layers<Forward, BackwardWavefront>>(runtime, problem, first_layer, loaded);
  return std::make_unique<Layers<Forward, BackwardPass>>(runtime, problem, first_layer, loaded);
}

class Services final : public GpuServices {
 public:
  Services(Runtime& runtime, const Problem& problem)
      : runtime_(runtime),
        mask_(math::DropoutMask::of(problem.dropout)),
        count_(problem.rows * problem.output_width()) {
    if (problem.batch == 0 || !problem.drops()) return;
    const Entered entered(runtime_);
    dropout_ = &load_kernel(runtime, dropout_source(problem.type));
  }

  [[nodiscard]] std::string_view vendor() const override { return runtime_.properties().vendor; }
  void enter() const override { runtime_.enter_as_caller(); }
  void leave() const noexcept override { runtime_.leave(); }

  void dropout(const Call& call, const std::uint64_t* key, Index layer, const void* in, void* out) const override {
    const DropoutArguments arguments = {.in = in,
                                        .out = out,
                                        .count = count_,
                                        .key = reinterpret_cast<const unsigned long long*>(key),
                                        .layer = static_cast<unsigned>(layer),
                                        .threshold = mask_.threshold,
                                        .scale = mask_.scale};
    dropout_->launch(elementwise_shape(divide_up(count_, 4)), &arguments, call.stream);
  }

  void zero(const Call& call, void* memory, Index bytes) const override { runtime_.zero(memory, bytes, call.stream); }

 private:
  const Runtime& runtime_;
  math::DropoutMask mask_;
  Index count_;  // of a layer's outputs
  const Kernel* dropout_ = nullptr;
};

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const Problem& problem)
      : problem_(problem),
        runtime_(open_runtime(problem.device_index)),
        loader_(problem.batch == 0 ? nullptr : std::make_unique<Loader>(runtime_, problem_)),
        services_(runtime_, problem_) {
    if (problem.batch == 0 || problem.batch_kind == BatchKind::dense) return;
    const Entered entered(runtime_);
    write_table_ = &load_kernel(runtime_, table_source());
  }

  // The planner has divided all layers into stages, by the same rule of dropout as the offer's.
  [[nodiscard]] std::unique_ptr<Stage> plan(Index first_layer, Index /*offered*/) override {
    const Entered entered(runtime_);
    const LoadedStage& loaded = loader_->stage(first_layer);
    if (loaded.forward.offer.window_steps > 0)
      return make_layers<WavefrontPass>(runtime_, problem_, first_layer, loaded);
    return make_layers<ForwardPass>(runtime_, problem_, first_layer, loaded);
  }

  [[nodiscard]] Index table_bytes() const override { return write_table_ != nullptr ? gpu::table_bytes(problem_) : 0; }

  void enter(const Call& call, const Batch& batch) const override {
    if (write_table_ != nullptr) {
      const Entering<GpuServices> entered(services_);
      write_tables(*write_table_, call, batch);
    }
    services_.enter();
  }
  void leave() const noexcept override { runtime_.leave(); }

  void dropout(const Call& call, const std::uint64_t* key, Index layer, const void* in, void* out) const override {
    services_.dropout(call, key, layer, in, out);
  }
  void zero(const Call& call, void* memory, Index bytes) const override { services_.zero(call, memory, bytes); }

 private:
  Problem problem_;
  Runtime& runtime_;
  std::unique_ptr<Loader> loader_;
  Services services_;
  const Kernel* write_table_ = nullptr;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Problem& problem) { return std::make_unique<GpuBackend>(problem); }

std::unique_ptr<GpuServices> make_services(const Problem& problem) {
  return std::make_unique<Services>(open_runtime(problem.device_index), problem);
}

std::vector<std::string> strategy_names() { return {kStrategyNames.begin(), kStrategyNames.end()}; }

}  // namespace recurra::gpu

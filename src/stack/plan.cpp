#include "stack/plan.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/cpu.hpp"
#include "backends/cudnn/cudnn.hpp"
#include "backends/gpu/gpu.hpp"
#include "stack/operands.hpp"

namespace recurra {
namespace {

std::unique_ptr<Backend> make_backend(const Problem& problem) {
  const bool on_cpu = problem.device_kind == DeviceKind::cpu;
  const std::vector<std::string> names = backend_names(problem.device_kind);
  // What follows a colon is the back end's own to read.
  const std::string chosen = problem.backend.substr(0, problem.backend.find(':'));
  if (std::find(names.begin(), names.end(), chosen) == names.end()) {
    fail(ErrorKind::invalid_argument, "the back end \"", problem.backend, "\" does not run on ",
         on_cpu ? "this CPU" : "a GPU", "; choose one of ", listed(names));
  }
  if (chosen == cudnn::kName) {
    return cudnn::make_backend(problem, gpu::make_services(problem));
  }
  return on_cpu ? cpu::make_backend(problem) : gpu::make_backend(problem);
}

// A stage, and where its share of the stack's operands lies.
struct Slot {
  std::unique_ptr<Stage> stage;
  Index first_layer = 0;
  LayerSlice slice;
  Index reserve_offset = 0;  // of the stage's own reserve
  Index output_offset = 0;   // of its undropped output in the reserve; the last stage's is y
};

// Offsets into the workspace of one pass. A region that the pass does not need is empty.
struct Workspace {
  Index tables = 0;
  Index scratch = 0;
  Index activation = 0;              // one layer's output, on its way to the next
  std::array<Index, 2> gradients{};  // of inner outputs, by turns
  Index bytes = 0;
};

// Brackets the work of one pass.
class Entered {
 public:
  Entered(const Backend& backend, const Workspace& layout, const Place& place, const Batch& batch)
      : backend_(backend),
        call_{place.stream, advance(place.workspace, layout.tables), advance(place.workspace, layout.scratch)} {
    backend_.enter(call_, batch);
  }
  ~Entered() { backend_.leave(); }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;

  [[nodiscard]] const Call& call() const { return call_; }

 private:
  const Backend& backend_;
  Call call_;
};

}  // namespace

struct Plan::Parts {
  Parts(Problem checked, std::unique_ptr<Backend> with_weights)
      : problem(std::move(checked)),
        takes_weights(with_weights == nullptr),
        backend(takes_weights ? make_backend(problem) : std::move(with_weights)) {
    plan_stages();
    forward_space = lay_out_workspace(Pass::forward);
    if (problem.training) {
      backward_space = lay_out_workspace(Pass::backward);
      lay_out_reserve();
      no_weight_gradients.resize(problem.layers * problem.directions());
    }
  }

  [[nodiscard]] Index output_bytes() const { return problem.rows * problem.output_width() * size_of(problem.type); }
  [[nodiscard]] Index last() const { return std::ssize(slots) - 1; }

  void plan_stages() {
    for (Index layer = 0; layer < problem.layers && problem.batch > 0; layer += slots.back().stage->layers()) {
      Slot& slot = slots.emplace_back();
      slot.stage = backend->plan(layer, problem.drops() ? 1 : problem.layers - layer);
      slot.first_layer = layer;
      slot.slice = LayerSlice(problem, layer, slot.stage->layers());
    }
  }

  [[nodiscard]] Workspace lay_out_workspace(Pass pass) const {
    Index scratch = 0;
    for (const Slot& slot : slots) {
      scratch = std::max(scratch, slot.stage->scratch_bytes(pass));
    }
    // Training keeps inner outputs in the reserve, so only their dropped copies pass through the workspace.
    const bool activation = last() > 0 && (!problem.training || problem.drops());
    const Index gradients = pass == Pass::backward ? last() : 0;

    Arena arena;
    Workspace layout;
    layout.tables = arena.take(backend->table_bytes());
    layout.scratch = arena.take(scratch);
    layout.activation = arena.take(activation ? output_bytes() : 0);
    layout.gradients[0] = arena.take(gradients > 0 ? output_bytes() : 0);
    layout.gradients[1] = arena.take(gradients > 1 ? output_bytes() : 0);
    layout.bytes = arena.size();
    return layout;
  }

  void lay_out_reserve() {
    Arena arena;
    for (Slot& slot : slots) {
      slot.reserve_offset = arena.take(slot.stage->reserve_bytes());
      slot.output_offset = arena.take(&slot == &slots.back() ? 0 : output_bytes());
    }
    reserve_bytes = arena.size();
  }

  // Inference takes turns between the workspace and y, so that the last stage lands on y.
  [[nodiscard]] void* output_of(Index index, const Outputs& outputs, void* activation) const {
    if (problem.training && index < last()) {
      return advance(outputs.reserve, slots[index].output_offset);
    }
    return (last() - index) % 2 == 0 ? outputs.y : activation;
  }

  void forward(const Call& call, void* workspace, const Inputs& inputs, const Outputs& outputs) const {
    void* const activation = advance(workspace, forward_space.activation);
    const void* x = inputs.x;
    for (Index index = 0; index <= last(); ++index) {
      const Slot& slot = slots[index];
      void* const y = output_of(index, outputs, activation);
      slot.stage->forward(
          call, slot.slice.of(inputs, x),
          slot.slice.of(outputs,
                        {.y = y,
                         .cell_states = index == last() ? outputs.cell_states : nullptr,
                         .reserve = problem.training ? advance(outputs.reserve, slot.reserve_offset) : nullptr}));
      x = y;
      if (problem.drops() && index < last()) {
        void* const dropped = problem.training ? activation : y;
        backend->dropout(call, inputs.dropout_key, slot.first_layer, y, dropped);
        x = dropped;
      }
    }
  }

  // The input that forward gave to a stage above the first.
  const void* recover_input(const Call& call, void* workspace, Index index, const Inputs& inputs,
                            const void* reserve) const {
    const Slot& below = slots[index - 1];
    const void* const kept = advance(reserve, below.output_offset);
    if (!problem.drops()) {
      return kept;
    }
    void* const dropped = advance(workspace, backward_space.activation);
    backend->dropout(call, inputs.dropout_key, below.first_layer, kept, dropped);
    return dropped;
  }

  void backward(const Call& call, void* workspace, const Inputs& inputs, Gradients gradients) const {
    if (gradients.weights.empty()) {
      gradients.weights = no_weight_gradients;
    }
    const void* dy = gradients.dy;
    for (Index index = last(); index >= 0; --index) {
      const Slot& slot = slots[index];
      const void* const x = index == 0 ? inputs.x : recover_input(call, workspace, index, inputs, gradients.reserve);
      void* const dx = index == 0 ? gradients.dx : advance(workspace, backward_space.gradients[(index - 1) % 2]);
      slot.stage->backward(
          call, slot.slice.of(inputs, x),
          slot.slice.of(gradients, {.y = index == last() ? gradients.y : advance(gradients.reserve, slot.output_offset),
                                    .reserve = advance(gradients.reserve, slot.reserve_offset),
                                    .dy = dy,
                                    .dcell_states = index == last() ? gradients.dcell_states : nullptr,
                                    .dx = dx}));
      if (problem.drops() && index > 0) {
        backend->dropout(call, inputs.dropout_key, slots[index - 1].first_layer, dx, dx);
      }
      dy = dx;
    }
  }

  void zero(const Call& call, std::span<const WeightGradients> weights) const {
    const auto zero_member = [&](const char* /*name*/, void* memory, Index elements) {
      if (memory != nullptr && elements > 0) {
        backend->zero(call, memory, elements * size_of(problem.type));
      }
    };
    for (Index index = 0; index < std::ssize(weights); ++index) {
      for_each_weight(zero_member, weights[index], weight_sizes(problem, index / problem.directions()));
    }
  }

  Problem problem;
  bool takes_weights;
  std::unique_ptr<Backend> backend;
  std::vector<Slot> slots;  // none for an empty batch
  Workspace forward_space;
  Workspace backward_space;
  Index reserve_bytes = 0;
  std::vector<WeightGradients> no_weight_gradients;
};

Plan::Plan(const Problem& problem) {
  check(problem);
  parts_ = std::make_unique<Parts>(problem, nullptr);
}

Plan::Plan(const Problem& problem, std::unique_ptr<Backend> with_weights)
    : parts_(std::make_unique<Parts>(problem, std::move(with_weights))) {}

Plan::~Plan() = default;

const Problem& Plan::problem() const { return parts_->problem; }

Index Plan::workspace_bytes(Pass pass) const {
  return pass == Pass::forward ? parts_->forward_space.bytes : parts_->backward_space.bytes;
}

Index Plan::reserve_bytes() const { return parts_->reserve_bytes; }

std::vector<Plan::Choice> Plan::explain() const {
  std::vector<Choice> choices;
  const auto add = [&](Index layer, const Stage* stage) {
    for (const Pass pass : {Pass::forward, Pass::backward}) {
      if (pass == Pass::forward || problem().training) {
        auto [kernel, reason] =
            stage != nullptr ? stage->explain(pass) : Stage::Explanation{"none", "the batch is empty"};
        choices.push_back({layer, pass, std::move(kernel), std::move(reason)});
      }
    }
  };
  auto slot = parts_->slots.begin();
  for (Index layer = 0; layer < problem().layers; ++layer) {
    if (parts_->slots.empty()) {
      add(layer, nullptr);
      continue;
    }
    if (layer == slot->first_layer + slot->stage->layers()) {
      ++slot;
    }
    add(layer, slot->stage.get());
  }
  return choices;
}

void Plan::forward(const Place& place, const Inputs& inputs, const Outputs& outputs) const {
  if (parts_->takes_weights) {
    check(problem(), inputs.weights);
  }
  check(problem(), inputs);
  check(problem(), outputs);
  check_region("the workspace", place.workspace, workspace_bytes(Pass::forward));
  check_region("the reserve", outputs.reserve, reserve_bytes());
  if (problem().batch > 0) {
    const Entered entered(*parts_->backend, parts_->forward_space, place, *inputs.batch);
    parts_->forward(entered.call(), place.workspace, inputs, outputs);
  }
}

void Plan::backward(const Place& place, const Inputs& inputs, const Gradients& gradients) const {
  if (!problem().training) {
    fail(ErrorKind::invalid_argument, "this plan was made for inference; backward needs one made for training");
  }
  check(problem(), inputs.weights);
  check(problem(), inputs);
  check(problem(), gradients);
  check_region("the workspace", place.workspace, workspace_bytes(Pass::backward));
  check_region("the reserve", gradients.reserve, reserve_bytes());
  const Entered entered(*parts_->backend, parts_->backward_space, place, *inputs.batch);
  if (problem().batch > 0) {
    parts_->backward(entered.call(), place.workspace, inputs, gradients);
  } else {
    parts_->zero(entered.call(), gradients.weights);
  }
}

std::vector<std::string> backend_names(DeviceKind kind) {
  std::vector<std::string> names = kind == DeviceKind::cpu ? cpu::instruction_sets() : gpu::strategy_names();
  names.insert(names.begin(), "auto");
  if (kind == DeviceKind::gpu) {
    names.emplace_back(cudnn::kName);
  }
  return names;
}

}  // namespace recurra

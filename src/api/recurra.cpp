#include "recurra/recurra.h"

#include "api/status.hpp"
#include "core/limits.hpp"
#include "stack/plan.hpp"

using namespace recurra;
using namespace recurra::api;

struct recurra_plan {
  explicit recurra_plan(const Problem& problem) : plan(problem) {
    for (const Plan::Choice& choice : plan.explain()) {
      explanation +=
          text("layer ", choice.layer, choice.pass == Pass::forward ? " forward: " : " backward: ", choice.kernel, " (",
               choice.reason, ")\n");
    }
  }

  Plan plan;
  std::string explanation;
};

namespace {

void check_bytes(const char* name, std::size_t given, Index needed) {
  if (std::cmp_less(given, needed)) {
    fail(ErrorKind::invalid_argument, name, " is ", given, "; this plan needs ", needed);
  }
}

}  // namespace

const char* recurra_version() { return RECURRA_VERSION; }

recurra_status recurra_batch_create_dense(int64_t steps, int64_t sequences, recurra_batch** batch) {
  return create(batch, [&] { return Batch::dense(steps, sequences); });
}

recurra_status recurra_batch_create_packed(int64_t steps, const int64_t* batch_sizes, int64_t rows,
                                           recurra_batch** batch) {
  return create(batch, [&] {
    check_extent(steps, 0);
    return Batch::packed(span_of(batch_sizes, steps, "batch_sizes"), rows);
  });
}

recurra_status recurra_batch_create_padded(int64_t steps, int64_t sequences, const int64_t* lengths,
                                           recurra_batch** batch) {
  return create(batch, [&] {
    check_extent(steps, sequences);
    return Batch::padded(steps, span_of(lengths, sequences, "lengths"));
  });
}

recurra_status recurra_batch_create_padded_on_device(int64_t steps, int64_t sequences, const int64_t* lengths,
                                                     recurra_batch** batch) {
  return create(batch, [&] { return Batch::padded_on_device(steps, sequences, lengths); });
}

void recurra_batch_destroy(recurra_batch* batch) { delete batch; }

recurra_status recurra_plan_create(const recurra_config* config, const recurra_batch* batch, recurra_plan** plan) {
  return create(plan, [&] { return problem_of(config, batch); });
}

void recurra_plan_destroy(recurra_plan* plan) { delete plan; }

size_t recurra_plan_forward_workspace_bytes(const recurra_plan* plan) {
  return plan != nullptr ? plan->plan.workspace_bytes(Pass::forward) : 0;
}

size_t recurra_plan_backward_workspace_bytes(const recurra_plan* plan) {
  return plan != nullptr ? plan->plan.workspace_bytes(Pass::backward) : 0;
}

size_t recurra_plan_reserve_bytes(const recurra_plan* plan) { return plan != nullptr ? plan->plan.reserve_bytes() : 0; }

const char* recurra_plan_explain(const recurra_plan* plan) { return plan != nullptr ? plan->explanation.c_str() : ""; }

recurra_status recurra_forward(const recurra_plan* plan, const recurra_inputs* inputs, const recurra_outputs* outputs,
                               void* workspace, size_t workspace_bytes, void* stream) {
  return guarded([&] {
    const Plan& engine = required(plan, "plan").plan;
    const Outputs results = outputs_of(outputs);
    check_bytes("workspace_bytes", workspace_bytes, engine.workspace_bytes(Pass::forward));
    check_bytes("outputs->reserve_bytes", outputs->reserve_bytes, engine.reserve_bytes());
    engine.forward({stream, workspace}, inputs_of(inputs), results);
  });
}

recurra_status recurra_backward(const recurra_plan* plan, const recurra_inputs* inputs, const recurra_outputs* outputs,
                                const recurra_gradients* gradients, void* workspace, size_t workspace_bytes,
                                void* stream) {
  return guarded([&] {
    const Plan& engine = required(plan, "plan").plan;
    const Gradients results = gradients_of(gradients, outputs_of(outputs));
    check_bytes("workspace_bytes", workspace_bytes, engine.workspace_bytes(Pass::backward));
    check_bytes("outputs->reserve_bytes", outputs->reserve_bytes, engine.reserve_bytes());
    engine.backward({stream, workspace}, inputs_of(inputs), results);
  });
}

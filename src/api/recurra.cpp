#include "recurra/recurra.h"

#include <array>
#include <cstdio>
#include <new>

#include "api/translate.hpp"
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

// Of a fixed size, so that running out of memory can be reported.
thread_local std::array<char, 4096> last_error{};

recurra_status report(recurra_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

recurra_status status_of(ErrorKind kind) noexcept {
  switch (kind) {
    case ErrorKind::invalid_argument:
      return RECURRA_INVALID_ARGUMENT;
    case ErrorKind::unsupported:
      return RECURRA_UNSUPPORTED;
    case ErrorKind::out_of_memory:
      return RECURRA_OUT_OF_MEMORY;
    case ErrorKind::device:
      return RECURRA_DEVICE_ERROR;
  }
  return RECURRA_INTERNAL_ERROR;
}

template <class Work>
recurra_status guarded(Work&& work) noexcept {
  try {
    work();
    return RECURRA_OK;
  } catch (const Error& error) {
    return report(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return report(RECURRA_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(RECURRA_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(RECURRA_INTERNAL_ERROR, "an exception of unknown type was thrown");
  }
}

// A failure leaves the handle null.
template <class Handle, class Describe>
recurra_status create(Handle** handle, Describe&& describe) {
  return guarded([&] {
    required(handle, "the address for the new handle") = nullptr;
    *handle = new Handle{describe()};
  });
}

void check_bytes(const char* name, std::size_t given, Index needed) {
  if (std::cmp_less(given, needed)) {
    fail(ErrorKind::invalid_argument, name, " is ", given, "; this plan needs ", needed);
  }
}

}  // namespace

const char* recurra_version() { return RECURRA_VERSION; }

const char* recurra_last_error() { return last_error.data(); }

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

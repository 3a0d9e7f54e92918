/* The C interface from a C99 program: training, and the mistakes that only C can make. */
#define _POSIX_C_SOURCE 200112L /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "recurra/recurra.h"

static void require(int holds, const char* claim, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, claim, recurra_last_error());
    exit(EXIT_FAILURE);
  }
}

static int failed_with(recurra_status status, recurra_status expected, const char* words) {
  return status == expected && strstr(recurra_last_error(), words) != NULL;
}

#define REQUIRE(claim) require(claim, #claim, __LINE__)
#define SUCCEEDS(call) REQUIRE((call) == RECURRA_OK)
#define INVALID(call, words) REQUIRE(failed_with(call, RECURRA_INVALID_ARGUMENT, words))
#define UNSUPPORTED(call, words) REQUIRE(failed_with(call, RECURRA_UNSUPPORTED, words))

enum { kSteps = 4 };

static const recurra_config kOneUnit = {.struct_size = sizeof(recurra_config),
                                        .cell = RECURRA_RNN_RELU,
                                        .flags = RECURRA_TRAINING | RECURRA_NO_BIAS,
                                        .input_size = 1,
                                        .hidden_size = 1,
                                        .layers = 1};

static void* allocate(size_t bytes) {
  void* memory = NULL;
  REQUIRE(posix_memalign(&memory, RECURRA_ALIGNMENT, bytes) == 0);
  return memory;
}

/* The target is h = 2 x + h / 2. */
static void gradient_descent_finds_the_weights(const recurra_batch* batch, const recurra_plan* plan) {
  const float x[kSteps] = {1, 0, 1, 0};
  const float target[kSteps] = {2, 1, 2.5F, 1.25F};
  float w[2] = {1, 0.1F};
  float dw[2];
  float y[kSteps];
  float dy[kSteps];
  const size_t bytes = recurra_plan_forward_workspace_bytes(plan) + recurra_plan_backward_workspace_bytes(plan);
  const size_t reserve_bytes = recurra_plan_reserve_bytes(plan);
  void* workspace = allocate(bytes);

  const recurra_weights weights = {.input = &w[0], .recurrent = &w[1]};
  const recurra_weight_gradients dweights = {.input = &dw[0], .recurrent = &dw[1]};
  const recurra_inputs inputs = {
      .struct_size = sizeof inputs, .batch = batch, .weights = &weights, .weight_count = 1, .x = x};
  const recurra_outputs outputs = {
      .struct_size = sizeof outputs, .y = y, .reserve = allocate(reserve_bytes), .reserve_bytes = reserve_bytes};
  const recurra_gradients gradients = {
      .struct_size = sizeof gradients, .dy = dy, .dweights = &dweights, .dweight_count = 1};
  for (int round = 0; round < 500; ++round) {
    SUCCEEDS(recurra_forward(plan, &inputs, &outputs, workspace, bytes, NULL));
    for (int step = 0; step < kSteps; ++step) {
      dy[step] = y[step] - target[step];
    }
    SUCCEEDS(recurra_backward(plan, &inputs, &outputs, &gradients, workspace, bytes, NULL));
    w[0] -= 0.03F * dw[0];
    w[1] -= 0.03F * dw[1];
  }
  REQUIRE(w[0] > 1.999F && w[0] < 2.001F && w[1] > 0.499F && w[1] < 0.501F);
  free(outputs.reserve);
  free(workspace);
}

static void bad_calls_are_refused(const recurra_batch* batch, const recurra_plan* plan) {
  const size_t bytes = recurra_plan_forward_workspace_bytes(plan);
  recurra_inputs inputs = {.struct_size = sizeof inputs, .weight_count = 1};
  recurra_outputs outputs = {.struct_size = sizeof outputs};
  INVALID(recurra_forward(NULL, &inputs, &outputs, NULL, bytes, NULL), "plan is null");
  INVALID(recurra_forward(plan, &inputs, NULL, NULL, bytes, NULL), "outputs is null");
  INVALID(recurra_backward(plan, &inputs, &outputs, NULL, NULL, bytes, NULL), "gradients is null");
  INVALID(recurra_forward(plan, &inputs, &outputs, NULL, bytes - 1, NULL), "workspace_bytes is");
  INVALID(recurra_forward(plan, &inputs, &outputs, NULL, bytes, NULL), "reserve_bytes is 0");
  outputs.reserve_bytes = recurra_plan_reserve_bytes(plan);
  INVALID(recurra_forward(plan, NULL, &outputs, NULL, bytes, NULL), "inputs is null");
  INVALID(recurra_forward(plan, &inputs, &outputs, NULL, bytes, NULL), "inputs->batch is null");
  inputs.batch = batch;
  INVALID(recurra_forward(plan, &inputs, &outputs, NULL, bytes, NULL), "inputs->weights is null");
}

static void bad_batches_are_refused_and_leave_null(recurra_batch* stale) {
  const int64_t sizes[] = {1, 2};
  recurra_batch* batch = stale;
  INVALID(recurra_batch_create_packed(2, sizes, 3, &batch), "must not increase");
  REQUIRE(batch == NULL);
  INVALID(recurra_batch_create_packed(-1, sizes, 3, &batch), "is -1");
  INVALID(recurra_batch_create_packed(2, NULL, 3, &batch), "batch_sizes is null");
  INVALID(recurra_batch_create_padded(2, -1, sizes, &batch), "is -1");
  INVALID(recurra_batch_create_padded(2, 2, NULL, &batch), "lengths is null");
  INVALID(recurra_batch_create_dense(1, 1, NULL), "handle is null");
  UNSUPPORTED(recurra_batch_create_padded(INT32_MAX, INT32_MAX, sizes, &batch), "limit");
  recurra_batch_destroy(batch);
}

static void bad_configurations_are_refused(const recurra_batch* batch) {
  recurra_plan* plan = NULL;
  recurra_config config = kOneUnit;
  INVALID(recurra_plan_create(NULL, batch, &plan), "config is null");
  INVALID(recurra_plan_create(&config, NULL, &plan), "batch is null");
  config.backend = "quick";
  INVALID(recurra_plan_create(&config, batch, &plan), "choose one of auto");
  config.cell = 17;
  INVALID(recurra_plan_create(&config, batch, &plan), "cell is 17");
  config.threads = (int64_t)1 << 32;
  UNSUPPORTED(recurra_plan_create(&config, batch, &plan), "threads is 4294967296");
  config.flags = 16;
  UNSUPPORTED(recurra_plan_create(&config, batch, &plan), "flags is 16");
  config.struct_size = 0;
  INVALID(recurra_plan_create(&config, batch, &plan), "struct_size is 0");

  config = kOneUnit;
  config.device = RECURRA_GPU;
  config.device_index = 1000;
  REQUIRE(recurra_plan_create(&config, batch, &plan) != RECURRA_OK && plan == NULL);
  REQUIRE(recurra_plan_reserve_bytes(plan) == 0 && strlen(recurra_plan_explain(plan)) == 0);
  recurra_plan_destroy(plan);
}

static void a_later_header_works_while_its_new_fields_are_zero(const recurra_batch* batch) {
  struct {
    recurra_config known;
    int64_t later;
  } config = {kOneUnit, 0};
  recurra_plan* plan = NULL;
  config.known.struct_size = sizeof config;
  SUCCEEDS(recurra_plan_create(&config.known, batch, &plan));
  recurra_plan_destroy(plan);
  config.later = 1;
  UNSUPPORTED(recurra_plan_create(&config.known, batch, &plan), recurra_version());
}

/* The first release's struct ended at `backend`, and anything may follow it in memory. */
static void an_earlier_header_works(const recurra_batch* batch) {
  recurra_config config = kOneUnit;
  recurra_plan* plan = NULL;
  config.multiprocessors = -1;
  INVALID(recurra_plan_create(&config, batch, &plan), "multiprocessors is -1");
  config.struct_size = 96;
  SUCCEEDS(recurra_plan_create(&config, batch, &plan));
  recurra_plan_destroy(plan);
}

int main(void) {
  recurra_batch* batch = NULL;
  recurra_plan* plan = NULL;
  SUCCEEDS(recurra_batch_create_dense(kSteps, 1, &batch));
  SUCCEEDS(recurra_plan_create(&kOneUnit, batch, &plan));

  bad_calls_are_refused(batch, plan);
  bad_batches_are_refused_and_leave_null(batch);
  bad_configurations_are_refused(batch);
  a_later_header_works_while_its_new_fields_are_zero(batch);
  an_earlier_header_works(batch);
  gradient_descent_finds_the_weights(batch, plan);

  recurra_plan_destroy(plan);
  recurra_batch_destroy(batch);
  return EXIT_SUCCESS;
}

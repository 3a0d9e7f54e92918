/* Recurra's C interface. docs/c-api.md is its manual.
 *
 * Shapes use T steps, B sequences, R rows (T * B, or fewer when packed), L layers, D directions, G gates, I inputs,
 * H hidden units, and P for the projection size, or H without one. Tensors are contiguous, time-major, of the plan's
 * type and on its device. A result must not overlap another operand.
 *
 * Zero a struct, then set its struct_size to its sizeof. Later versions only append fields, whose zero keeps the
 * present behaviour. */
#ifndef RECURRA_RECURRA_H
#define RECURRA_RECURRA_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stddef.h>
#include <stdint.h>

#define RECURRA_API __attribute__((visibility("default")))

/* In bytes, of a workspace or a reserve. */
#define RECURRA_ALIGNMENT 64

#ifdef __cplusplus
extern "C" {
#endif

typedef enum recurra_status {
  RECURRA_OK = 0,
  RECURRA_INVALID_ARGUMENT = 1,
  RECURRA_UNSUPPORTED = 2, /* past a limit, or more than the chosen back end can do */
  RECURRA_OUT_OF_MEMORY = 3,
  RECURRA_DEVICE_ERROR = 4, /* a GPU driver or library is missing or failed */
  RECURRA_INTERNAL_ERROR = 5
} recurra_status;

/* Such as "0.1.0". */
RECURRA_API const char* recurra_version(void);

/* The cause of this thread's latest failure, or "". Valid until its next failure. */
RECURRA_API const char* recurra_last_error(void);

/* Where each step of each sequence lies. A batch is immutable, and copies the host arrays that it is made from. */
typedef struct recurra_batch recurra_batch;

RECURRA_API recurra_status recurra_batch_create_dense(int64_t steps, int64_t sequences, recurra_batch** batch);

/* batch_sizes[t] sequences have a step t. The sizes must be positive, never increase, and sum to `rows`. */
RECURRA_API recurra_status recurra_batch_create_packed(int64_t steps, const int64_t* batch_sizes, int64_t rows,
                                                       recurra_batch** batch);

/* Lengths are from 0 to `steps`, in any order. Padding may hold anything, and is written as zeros. */
RECURRA_API recurra_status recurra_batch_create_padded(int64_t steps, int64_t sequences, const int64_t* lengths,
                                                       recurra_batch** batch);

/* The lengths stay in the GPU's memory. Each call reads them on its stream, and clamps them to 0..steps. */
RECURRA_API recurra_status recurra_batch_create_padded_on_device(int64_t steps, int64_t sequences,
                                                                 const int64_t* lengths, recurra_batch** batch);

RECURRA_API void recurra_batch_destroy(recurra_batch* batch);

enum recurra_cell { RECURRA_LSTM = 0, RECURRA_GRU = 1, RECURRA_RNN_TANH = 2, RECURRA_RNN_RELU = 3 };
enum recurra_type { RECURRA_FLOAT32 = 0, RECURRA_FLOAT16 = 1, RECURRA_BFLOAT16 = 2, RECURRA_FLOAT64 = 3 };
enum recurra_direction { RECURRA_FORWARD = 0, RECURRA_REVERSE = 1, RECURRA_BIDIRECTIONAL = 2 };
enum recurra_device { RECURRA_CPU = 0, RECURRA_GPU = 1 };
enum recurra_flag {
  RECURRA_TRAINING = 1, /* forward fills a reserve, and backward may follow */
  RECURRA_NO_BIAS = 2,
  RECURRA_ALLOW_TF32 = 4, /* float32 products on a GPU may keep ten mantissa bits */
  RECURRA_RESETS = 8      /* calls may pass resets */
};

typedef struct recurra_config {
  size_t struct_size;
  int32_t cell;      /* a recurra_cell */
  int32_t type;      /* a recurra_type */
  int32_t direction; /* a recurra_direction */
  uint32_t flags;    /* any of recurra_flag */
  int64_t input_size;
  int64_t hidden_size;
  int64_t projection_size; /* 0 for none; LSTM only */
  int64_t layers;
  double dropout;   /* the probability of dropping, between layers */
  double cell_clip; /* the bound on the cell state; 0 for none; LSTM only */
  int32_t device;   /* a recurra_device */
  int32_t device_index;
  int64_t threads;         /* on a CPU; 0 means 1 */
  const char* backend;     /* a GPU strategy, a CPU instruction set or "cudnn"; null means "auto" */
  int64_t multiprocessors; /* on a GPU, those that serve the calls' streams, as in a green context; 0 means all */
} recurra_config;

/* A configuration, made ready for every batch with the layout, T, B and R of the one given. Making a plan may compile
 * kernels. A plan is immutable, so threads may share it. */
typedef struct recurra_plan recurra_plan;

RECURRA_API recurra_status recurra_plan_create(const recurra_config* config, const recurra_batch* batch,
                                               recurra_plan** plan);
RECURRA_API void recurra_plan_destroy(recurra_plan* plan);

/* Each is 0 for a null plan. */
RECURRA_API size_t recurra_plan_forward_workspace_bytes(const recurra_plan* plan);
RECURRA_API size_t recurra_plan_backward_workspace_bytes(const recurra_plan* plan);
RECURRA_API size_t recurra_plan_reserve_bytes(const recurra_plan* plan);

/* For people: a line for each layer and pass, with its kernel and why. It lives as long as the plan. */
RECURRA_API const char* recurra_plan_explain(const recurra_plan* plan);

/* One layer in one direction, in PyTorch's layout. Members that the plan lacks are null. */
typedef struct recurra_weights {
  const void* input;          /* [G * H, I]; above the first layer, [G * H, D * P] */
  const void* recurrent;      /* [G * H, P] */
  const void* input_bias;     /* [G * H] */
  const void* recurrent_bias; /* [G * H] */
  const void* projection;     /* [P, H] */
} recurra_weights;

/* Shaped like the weights. A null member is not computed. */
typedef struct recurra_weight_gradients {
  void* input;
  void* recurrent;
  void* input_bias;
  void* recurrent_bias;
  void* projection;
} recurra_weight_gradients;

typedef struct recurra_inputs {
  size_t struct_size;
  const recurra_batch* batch;
  const recurra_weights* weights; /* an array on the host: by layer, then direction */
  size_t weight_count;            /* L * D */
  const void* x;                  /* [R, I] */
  const void* h0;                 /* [L * D, B, P]; null means zeros */
  const void* c0;                 /* [L * D, B, H]; null means zeros */
  const uint8_t* resets;          /* [R], with RECURRA_RESETS: non-zero starts a new segment there */
  const uint64_t* dropout_key;    /* one value on the plan's device; needed for dropout */
} recurra_inputs;

typedef struct recurra_outputs {
  size_t struct_size;
  void* y;           /* [R, D * P] */
  void* hn;          /* [L * D, B, P], optional */
  void* cn;          /* [L * D, B, H], optional */
  void* cell_states; /* [R, D * H] of the last layer, optional */
  void* reserve;     /* when training */
  size_t reserve_bytes;
} recurra_outputs;

typedef struct recurra_gradients {
  size_t struct_size;
  /* Of the loss by each output; null means zeros. */
  const void* dy;
  const void* dhn;
  const void* dcn;
  const void* dcell_states;
  /* Results, which are overwritten. A null one is not computed. */
  void* dx;
  void* dh0;
  void* dc0;
  const recurra_weight_gradients* dweights; /* an array on the host */
  size_t dweight_count;                     /* L * D, or 0 for none */
} recurra_gradients;

/* Neither pass allocates or waits for the device. On a GPU the work is queued on `stream`, a cudaStream_t, a
 * hipStream_t or null for the default stream, and can be captured in a graph. */
RECURRA_API recurra_status recurra_forward(const recurra_plan* plan, const recurra_inputs* inputs,
                                           const recurra_outputs* outputs, void* workspace, size_t workspace_bytes,
                                           void* stream);

/* Takes forward's inputs, and its y and reserve. It changes none of them, so it may be repeated. */
RECURRA_API recurra_status recurra_backward(const recurra_plan* plan, const recurra_inputs* inputs,
                                            const recurra_outputs* outputs, const recurra_gradients* gradients,
                                            void* workspace, size_t workspace_bytes, void* stream);

/* A trained stack for inference on the CPU, in float32, with a packed copy of its weights. A model is immutable, so
 * threads may share it. */
typedef struct recurra_model recurra_model;

/* `weights` are as in recurra_inputs, and are not read after this returns. config->threads applies to
 * recurra_model_run. */
RECURRA_API recurra_status recurra_model_create(const recurra_config* config, const recurra_weights* weights,
                                                size_t weight_count, recurra_model** model);

enum recurra_precision {
  RECURRA_PRECISION_FLOAT32 = 0,
  RECURRA_PRECISION_FLOAT16 = 1,  /* rounds only the weights */
  RECURRA_PRECISION_BFLOAT16 = 2, /* may round what they multiply too, as may the next */
  RECURRA_PRECISION_INT8 = 3
};

/* The same, from the same float32 weights, but the model keeps its matrices in a recurra_precision. Its inputs, outputs
 * and states are still float32. */
RECURRA_API recurra_status recurra_model_create_quantized(const recurra_config* config, const recurra_weights* weights,
                                                          size_t weight_count, int32_t precision,
                                                          recurra_model** model);

enum recurra_activation_kind {
  RECURRA_ACTIVATION_SIGMOID = 0,
  RECURRA_ACTIVATION_TANH = 1,
  RECURRA_ACTIVATION_RELU = 2,
  RECURRA_ACTIVATION_AFFINE = 3,           /* alpha * x + beta */
  RECURRA_ACTIVATION_LEAKY_RELU = 4,       /* alpha * x below 0 */
  RECURRA_ACTIVATION_THRESHOLDED_RELU = 5, /* x above alpha, and otherwise 0 */
  RECURRA_ACTIVATION_SCALED_TANH = 6,      /* alpha * tanh(beta * x) */
  RECURRA_ACTIVATION_HARD_SIGMOID = 7,     /* alpha * x + beta, within 0 to 1 */
  RECURRA_ACTIVATION_ELU = 8,              /* alpha * (exp(x) - 1) below 0 */
  RECURRA_ACTIVATION_SOFTSIGN = 9,
  RECURRA_ACTIVATION_SOFTPLUS = 10
};

/* Alpha and beta have no defaults. */
typedef struct recurra_activation {
  int32_t kind; /* a recurra_activation_kind */
  float alpha;
  float beta;
} recurra_activation;

/* What ONNX's nodes have beyond PyTorch's cells. Zeros mean none of it. */
typedef struct recurra_onnx_options {
  size_t struct_size;
  double clip;          /* the bound on what enters each gate's activation, or 0 for none */
  int32_t reset_before; /* a GRU resets h before its product, as with linear_before_reset = 0 */
  int32_t input_forget; /* an LSTM's forget gate is one less its input gate */
  /* For each direction in turn: those of the gates, the candidate and an LSTM's output. An RNN has one. */
  const recurra_activation* activations;
  size_t activation_count;
  /* For each of an LSTM's weights, [3, H]: of the input, forget and output gates. */
  const float* const* peepholes;
  size_t peephole_count;
} recurra_onnx_options;

/* The same, with ONNX's options. Weights keep PyTorch's order of gates. */
RECURRA_API recurra_status recurra_model_create_onnx(const recurra_config* config, const recurra_weights* weights,
                                                     size_t weight_count, int32_t precision,
                                                     const recurra_onnx_options* options, recurra_model** model);
RECURRA_API void recurra_model_destroy(recurra_model* model);

/* Runs whole sequences, and allocates its own workspace. Tensors are as in recurra_inputs and recurra_outputs; each of
 * the four states may be null. */
RECURRA_API recurra_status recurra_model_run(const recurra_model* model, const recurra_batch* batch, const float* x,
                                             const float* h0, const float* c0, float* y, float* hn, float* cn);

/* B sequences on their way through a model that runs forward only. A stream starts from zeros, may outlive its model,
 * and serves one thread at a time. Between its creation and its destruction, a call that succeeds runs on the caller's
 * thread, allocates nothing, takes no lock and makes no system call. */
typedef struct recurra_stream recurra_stream;

RECURRA_API recurra_status recurra_stream_create(const recurra_model* model, int64_t sequences,
                                                 recurra_stream** stream);
RECURRA_API void recurra_stream_destroy(recurra_stream* stream);

/* x is [B, I], and y is [B, P]. */
RECURRA_API recurra_status recurra_stream_step(recurra_stream* stream, const float* x, float* y);

/* Any number of steps, zero included, with the same results as single ones. x is [T, B, I], and y is [T, B, P]. */
RECURRA_API recurra_status recurra_stream_run(recurra_stream* stream, int64_t steps, const float* x, float* y);

/* Takes the `count` sequences with these indices back to zeros, and leaves the others as they are. */
RECURRA_API recurra_status recurra_stream_reset(recurra_stream* stream, const int64_t* sequences, size_t count);

/* h is [L, B, P], and an LSTM's c is [L, B, H]. A null one is not copied out, and is copied in as zeros. */
RECURRA_API recurra_status recurra_stream_get_state(const recurra_stream* stream, float* h, float* c);
RECURRA_API recurra_status recurra_stream_set_state(recurra_stream* stream, const float* h, const float* c);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* RECURRA_RECURRA_H */

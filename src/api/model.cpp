#include "stack/model.hpp"

#include "api/status.hpp"

using namespace recurra;
using namespace recurra::api;

struct recurra_model {
  Model model;
};

struct recurra_stream {
  Stream stream;
};

recurra_status recurra_model_create(const recurra_config* config, const recurra_weights* weights, size_t weight_count,
                                    recurra_model** model) {
  return recurra_model_create_quantized(config, weights, weight_count, RECURRA_PRECISION_FLOAT32, model);
}

recurra_status recurra_model_create_quantized(const recurra_config* config, const recurra_weights* weights,
                                              size_t weight_count, int32_t precision, recurra_model** model) {
  recurra_onnx_options none = {};
  none.struct_size = sizeof none;
  return recurra_model_create_onnx(config, weights, weight_count, precision, &none, model);
}

recurra_status recurra_model_create_onnx(const recurra_config* config, const recurra_weights* weights,
                                         size_t weight_count, int32_t precision, const recurra_onnx_options* options,
                                         recurra_model** model) {
  return create(model, [&] {
    const recurra_batch any = {Batch::dense(1, 1)};
    const Problem problem = problem_of(config, &any);
    const auto [variant, peepholes] = variant_of(options);
    const ModelWeights given = {weights_of(weights, weight_count), {}, variant, peepholes};
    return precision == RECURRA_PRECISION_FLOAT32 ? Model(problem, given)
                                                  : Model::quantized(problem, given, precision_of(precision));
  });
}

void recurra_model_destroy(recurra_model* model) { delete model; }

recurra_status recurra_model_run(const recurra_model* model, const recurra_batch* batch, const float* x,
                                 const float* h0, const float* c0, float* y, float* hn, float* cn) {
  return guarded([&] {
    const Model& engine = required(model, "model").model;
    engine.run({.batch = &required(batch, "batch").batch, .weights = {}, .x = x, .h0 = h0, .c0 = c0},
               {.y = y, .hn = hn, .cn = cn}, engine.problem().threads);
  });
}

recurra_status recurra_stream_create(const recurra_model* model, int64_t sequences, recurra_stream** stream) {
  return create(stream, [&] { return Stream(required(model, "model").model, sequences); });
}

void recurra_stream_destroy(recurra_stream* stream) { delete stream; }

recurra_status recurra_stream_step(recurra_stream* stream, const float* x, float* y) {
  return recurra_stream_run(stream, 1, x, y);
}

recurra_status recurra_stream_run(recurra_stream* stream, int64_t steps, const float* x, float* y) {
  return guarded([&] { required(stream, "stream").stream.run(steps, x, y); });
}

recurra_status recurra_stream_reset(recurra_stream* stream, const int64_t* sequences, size_t count) {
  return guarded([&] { required(stream, "stream").stream.reset(span_of(sequences, count, "sequences")); });
}

recurra_status recurra_stream_get_state(const recurra_stream* stream, float* h, float* c) {
  return guarded([&] { required(stream, "stream").stream.get_state(h, c); });
}

recurra_status recurra_stream_set_state(recurra_stream* stream, const float* h, const float* c) {
  return guarded([&] { required(stream, "stream").stream.set_state(h, c); });
}

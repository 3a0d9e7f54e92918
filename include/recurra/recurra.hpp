// Ownership and exceptions over recurra.h, which documents every field. Needs C++20.
#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>

#include "recurra/recurra.h"

// The inline namespace keeps these symbols apart from the engine's own, and from a later version's.
namespace recurra {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(recurra_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] recurra_status status() const noexcept { return status_; }

 private:
  recurra_status status_;
};

namespace detail {

inline void check(recurra_status status) {
  if (status != RECURRA_OK) {
    throw Error(status, recurra_last_error());
  }
}

template <class Struct>
struct Sized : Struct {
  Sized() : Struct{} { this->struct_size = sizeof(Struct); }
};

template <class Handle>
using Owner = std::unique_ptr<Handle, void (*)(Handle*)>;

template <class Handle, class Create, class... Arguments>
Owner<Handle> own(Create create, void (*destroy)(Handle*), Arguments... arguments) {
  Handle* handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, destroy};
}

}  // namespace detail

// The C structs, zeroed and with their size set.
using Config = detail::Sized<recurra_config>;
using Inputs = detail::Sized<recurra_inputs>;
using Outputs = detail::Sized<recurra_outputs>;
using Gradients = detail::Sized<recurra_gradients>;

class Batch {
 public:
  static Batch dense(int64_t steps, int64_t sequences) { return {recurra_batch_create_dense, steps, sequences}; }
  static Batch packed(std::span<const int64_t> batch_sizes, int64_t rows) {
    return {recurra_batch_create_packed, std::ssize(batch_sizes), batch_sizes.data(), rows};
  }
  static Batch padded(int64_t steps, std::span<const int64_t> lengths) {
    return {recurra_batch_create_padded, steps, std::ssize(lengths), lengths.data()};
  }
  static Batch padded_on_device(int64_t steps, int64_t sequences, const int64_t* lengths) {
    return {recurra_batch_create_padded_on_device, steps, sequences, lengths};
  }

  [[nodiscard]] const recurra_batch* get() const noexcept { return handle_.get(); }

 private:
  template <class Create, class... Arguments>
  Batch(Create create, int64_t steps, Arguments... arguments)
      : handle_(detail::own(create, recurra_batch_destroy, steps, arguments...)) {}

  detail::Owner<recurra_batch> handle_;
};

class Plan {
 public:
  Plan(const recurra_config& config, const Batch& batch)
      : handle_(detail::own(recurra_plan_create, recurra_plan_destroy, &config, batch.get())) {}

  [[nodiscard]] size_t forward_workspace_bytes() const noexcept { return recurra_plan_forward_workspace_bytes(get()); }
  [[nodiscard]] size_t backward_workspace_bytes() const noexcept {
    return recurra_plan_backward_workspace_bytes(get());
  }
  [[nodiscard]] size_t reserve_bytes() const noexcept { return recurra_plan_reserve_bytes(get()); }
  [[nodiscard]] std::string_view explain() const noexcept { return recurra_plan_explain(get()); }

  void forward(const recurra_inputs& inputs, const recurra_outputs& outputs, void* workspace, size_t workspace_bytes,
               void* stream = nullptr) const {
    detail::check(recurra_forward(get(), &inputs, &outputs, workspace, workspace_bytes, stream));
  }
  void backward(const recurra_inputs& inputs, const recurra_outputs& outputs, const recurra_gradients& gradients,
                void* workspace, size_t workspace_bytes, void* stream = nullptr) const {
    detail::check(recurra_backward(get(), &inputs, &outputs, &gradients, workspace, workspace_bytes, stream));
  }

  [[nodiscard]] const recurra_plan* get() const noexcept { return handle_.get(); }

 private:
  detail::Owner<recurra_plan> handle_;
};

class Stream {
 public:
  Stream(const recurra_model* model, int64_t sequences)
      : handle_(detail::own(recurra_stream_create, recurra_stream_destroy, model, sequences)) {}

  void step(const float* x, float* y) { detail::check(recurra_stream_step(get(), x, y)); }
  void run(int64_t steps, const float* x, float* y) { detail::check(recurra_stream_run(get(), steps, x, y)); }
  void get_state(float* h, float* c = nullptr) const { detail::check(recurra_stream_get_state(get(), h, c)); }
  void set_state(const float* h, const float* c = nullptr) { detail::check(recurra_stream_set_state(get(), h, c)); }
  void reset() { set_state(nullptr); }
  void reset(std::span<const int64_t> sequences) {
    detail::check(recurra_stream_reset(get(), sequences.data(), sequences.size()));
  }

  [[nodiscard]] recurra_stream* get() const noexcept { return handle_.get(); }

 private:
  detail::Owner<recurra_stream> handle_;
};

class Model {
 public:
  Model(const recurra_config& config, std::span<const recurra_weights> weights)
      : handle_(detail::own(recurra_model_create, recurra_model_destroy, &config, weights.data(), weights.size())) {}
  Model(const recurra_config& config, std::span<const recurra_weights> weights, recurra_precision precision,
        const recurra_onnx_options& options)
      : handle_(detail::own(recurra_model_create_onnx, recurra_model_destroy, &config, weights.data(), weights.size(),
                            precision, &options)) {}
  Model(const recurra_config& config, std::span<const recurra_weights> weights, recurra_precision precision)
      : handle_(detail::own(recurra_model_create_quantized, recurra_model_destroy, &config, weights.data(),
                            weights.size(), precision)) {}

  void run(const Batch& batch, const float* x, const float* h0, const float* c0, float* y, float* hn = nullptr,
           float* cn = nullptr) const {
    detail::check(recurra_model_run(get(), batch.get(), x, h0, c0, y, hn, cn));
  }
  [[nodiscard]] Stream stream(int64_t sequences = 1) const { return {get(), sequences}; }

  [[nodiscard]] const recurra_model* get() const noexcept { return handle_.get(); }

 private:
  detail::Owner<recurra_model> handle_;
};

}  // namespace v1
}  // namespace recurra

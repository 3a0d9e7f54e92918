// A call from XLA, as our handlers read it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/batch.hpp"
#include "core/memory.hpp"
#include "xla_ffi.hpp"

namespace recurra::xla {

// Its attributes are all text, and the one called "buffers" lists its buffers by name.
class Frame {
 public:
  explicit Frame(const CallFrame& frame);

  [[nodiscard]] std::string attribute(std::string_view name) const;
  [[nodiscard]] Index number(std::string_view name) const { return std::stoll(attribute(name)); }

  // Null if the call has none.
  [[nodiscard]] const Buffer* find(std::string_view name) const;
  [[nodiscard]] const Buffer& required(std::string_view name) const;

  template <class T = void>
  [[nodiscard]] T* data(std::string_view name) const {
    const Buffer* buffer = find(name);
    return buffer == nullptr ? nullptr : static_cast<T*>(buffer->data);
  }

  [[nodiscard]] bool on_gpu() const { return on_gpu_; }
  // On a CPU these are zero and null.
  [[nodiscard]] int device() const;
  [[nodiscard]] void* stream() const;

  // Traced lengths cannot be refused, and are clamped. They have 32 bits on a CPU, and 64 on a GPU.
  [[nodiscard]] Batch batch(Index steps, Index size) const;

 private:
  friend class Workspace;
  void check(Failure* failure, ErrorKind kind, const char* action) const;

  const CallFrame& frame_;
  std::string names_;
  bool on_gpu_;
};

// On a GPU it is XLA's memory, which nothing else will use before the work that is now on the stream is done.
class Workspace {
 public:
  Workspace(const Frame& frame, Index bytes);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  [[nodiscard]] void* data() const { return align_up(data_, kAlignment); }

 private:
  const Frame& frame_;
  std::size_t bytes_;
  std::optional<KeptMemory> on_host_;
  void* data_ = nullptr;
};

DataType type_of(const Buffer& buffer);

// Answers XLA's question about our version, or else calls `run` and reports what it throws.
Failure* handle(CallFrame* frame, void (*run)(const Frame&));

// The handlers' work. recurra/jax/_engine.py and _variants.py name the buffers, whose shapes have been checked.
void run_forward(const Frame& frame);
void run_backward(const Frame& frame);
void run_scan(const Frame& frame);

}  // namespace recurra::xla

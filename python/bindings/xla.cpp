// The two passes of one layer on the CPU, as handlers that XLA calls. recurra/jax/_call.py names their buffers, and
// recurra/jax/_rnn.py has checked the shapes. A call holds no address, so it may come from a cache on disk.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>

#include "bindings.hpp"
#include "core/memory.hpp"
#include "stack/plan_cache.hpp"
#include "xla_ffi.hpp"

namespace recurra {
namespace {

constexpr std::size_t kCachedPlans = 1024;

Index product(const Index* first, const Index* last) {
  return std::accumulate(first, last, Index{1}, std::multiplies());
}

// A call's attributes, which are all text, and its buffers, which the attribute "buffers" lists by name.
class Frame {
 public:
  explicit Frame(const xla::CallFrame& frame) : frame_(frame), names_(attribute("buffers")) {}

  [[nodiscard]] std::string_view attribute(std::string_view name) const {
    const xla::Attributes& all = frame_.attributes;
    for (Index index = 0; index < all.count; ++index) {
      if (view(*all.names[index]) == name && all.types[index] == xla::AttributeType::text) {
        return view(*static_cast<const xla::Text*>(all.values[index]));
      }
    }
    fail(ErrorKind::invalid_argument, "the call lacks the attribute ", name);
  }

  // Null if the call has none.
  [[nodiscard]] const xla::Buffer* find(std::string_view name) const {
    const Index operands = frame_.operands.count;
    std::string_view rest = names_;
    for (Index index = 0; index < operands + frame_.results.count; ++index) {
      if (rest.substr(0, rest.find(' ')) == name) {
        return index < operands ? frame_.operands.items[index] : frame_.results.items[index - operands];
      }
      rest.remove_prefix(rest.find(' ') + 1);
    }
    return nullptr;
  }

  [[nodiscard]] const xla::Buffer& required(std::string_view name) const {
    const xla::Buffer* buffer = find(name);
    if (buffer == nullptr) {
      fail(ErrorKind::invalid_argument, "the call lacks the buffer ", name);
    }
    return *buffer;
  }

  template <class T = void>
  [[nodiscard]] T* data(std::string_view name) const {
    const xla::Buffer* buffer = find(name);
    return buffer == nullptr ? nullptr : static_cast<T*>(buffer->data);
  }

 private:
  static std::string_view view(const xla::Text& text) { return {text.data, text.size}; }

  const xla::CallFrame& frame_;
  std::string_view names_;
};

CellKind cell_named(std::string_view name) {
  for (const CellKind cell : {CellKind::lstm, CellKind::gru, CellKind::tanh, CellKind::relu}) {
    if (name_of(cell) == name) {
      return cell;
    }
  }
  fail(ErrorKind::invalid_argument, "there is no cell called ", name);
}

DataType type_of(const xla::Buffer& buffer) {
  switch (buffer.type) {
    case xla::ElementType::float16:
      return DataType::float16;
    case xla::ElementType::float32:
      return DataType::float32;
    case xla::ElementType::float64:
      return DataType::float64;
    case xla::ElementType::bfloat16:
      return DataType::bfloat16;
  }
  fail(ErrorKind::unsupported, "there are no kernels for XLA's type ", static_cast<int>(buffer.type));
}

// All the axes between time and the features are one batch. Traced lengths cannot be refused, and are clamped.
Batch batch_of(const Frame& frame) {
  const xla::Buffer& x = frame.required("x");
  const Index steps = x.sizes[0];
  const Index size = product(x.sizes + 1, x.sizes + x.rank - 1);
  const auto* given = frame.data<const std::int32_t>("lengths");
  if (given == nullptr) {
    return Batch::dense(steps, size);
  }
  std::vector<Index> lengths(size);
  std::transform(given, given + size, lengths.begin(),
                 [steps](Index length) { return std::clamp<Index>(length, 0, steps); });
  return Batch::padded(steps, lengths);
}

std::shared_ptr<const Plan> plan_of(const Frame& frame, const Batch& batch) {
  // Never destroyed, since XLA's threads may still be running as the process exits.
  static auto* const kPlans = new PlanCache(kCachedPlans);
  const xla::Buffer& x = frame.required("x");
  const xla::Buffer* reserve = frame.find("reserve");
  auto plan = kPlans->get(
      with_batch({.cell = cell_named(frame.attribute("cell")),
                  .type = type_of(x),
                  .input = x.sizes[x.rank - 1],
                  .hidden = frame.required("weight_hh").sizes[1],
                  .direction = frame.attribute("direction") == "reverse" ? Direction::reverse : Direction::forward,
                  .bias = frame.find("bias_ih") != nullptr,
                  .resets = frame.find("resets") != nullptr,
                  .training = reserve != nullptr,
                  .threads = std::stoi(std::string(frame.attribute("threads"))),
                  .backend = std::string(frame.attribute("backend"))},
                 batch));
  if (reserve != nullptr) {
    // The plan's figure is rounded up as an arena rounds it, and the kernels touch only the rows.
    Arena rows;
    rows.take(product(reserve->sizes, reserve->sizes + reserve->rank));
    if (rows.size() != plan->reserve_bytes()) {
      fail(ErrorKind::invalid_argument, "the reserve has ", rows.size(), " bytes; the plan needs ",
           plan->reserve_bytes());
    }
  }
  return plan;
}

void run(const Frame& frame, Pass pass) {
  const Batch batch = batch_of(frame);
  const auto plan = plan_of(frame, batch);
  const Weights weights{frame.data("weight_ih"), frame.data("weight_hh"), frame.data("bias_ih"), frame.data("bias_hh")};
  const Inputs inputs{.batch = &batch,
                      .weights = {&weights, 1},
                      .x = frame.data("x"),
                      .h0 = frame.data("h"),
                      .c0 = frame.data("c"),
                      .resets = frame.data<std::uint8_t>("resets")};
  const KeptMemory workspace(plan->workspace_bytes(pass));
  const Place place{.workspace = workspace.data()};
  if (pass == Pass::forward) {
    plan->forward(place, inputs,
                  {.y = frame.data("y"),
                   .hn = frame.data("hn"),
                   .cn = frame.data("cn"),
                   .cell_states = frame.data("cells"),
                   .reserve = frame.data("reserve")});
    return;
  }
  const WeightGradients gradients{frame.data("dweight_ih"), frame.data("dweight_hh"), frame.data("dbias_ih"),
                                  frame.data("dbias_hh")};
  plan->backward(place, inputs,
                 {.y = frame.data("y"),
                  .reserve = frame.data("reserve"),
                  .dy = frame.data("dy"),
                  .dhn = frame.data("dhn"),
                  .dcn = frame.data("dcn"),
                  .dcell_states = frame.data("dcells"),
                  .dx = frame.data("dx"),
                  .dh0 = frame.data("dh"),
                  .dc0 = frame.data("dc"),
                  .weights = {&gradients, 1}});
}

xla::Failure* failure(const xla::CallFrame& frame, xla::ErrorCode code, const char* message) {
  xla::FailureArguments arguments{{sizeof(arguments), nullptr}, message, code};
  return frame.api->create_failure(&arguments);
}

template <Pass kPass>
xla::Failure* handle(xla::CallFrame* frame) {
  // XLA first calls a handler to ask for its version.
  if (xla::Extension* extension = frame->header.extension;
      extension != nullptr && extension->type == xla::ExtensionType::metadata) {
    xla::Metadata& metadata = *reinterpret_cast<xla::MetadataExtension*>(extension)->metadata;
    metadata.version = {{sizeof(xla::Version), nullptr}, xla::kMajorVersion, xla::kMinorVersion};
    metadata.traits = 0;
    return nullptr;
  }
  try {
    run(Frame(*frame), kPass);
    return nullptr;
  } catch (const Error& error) {
    const bool unsupported = error.kind() == ErrorKind::unsupported;
    return failure(*frame, unsupported ? xla::ErrorCode::unimplemented : xla::ErrorCode::invalid_argument,
                   error.what());
  } catch (const std::bad_alloc&) {
    return failure(*frame, xla::ErrorCode::resource_exhausted, "out of memory in a recurrent layer");
  } catch (const std::exception& error) {
    return failure(*frame, xla::ErrorCode::internal, error.what());
  }
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.attr("XLA_FORWARD") = nb::capsule(reinterpret_cast<void*>(handle<Pass::forward>));
  module.attr("XLA_BACKWARD") = nb::capsule(reinterpret_cast<void*>(handle<Pass::backward>));
}

}  // namespace recurra

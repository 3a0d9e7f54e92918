// recurra._core: plans and batches, with addresses passed as integers. Its types are in recurra/_core.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <exception>
#include <string>
#include <tuple>
#include <vector>

#include "backends/cpu/cpu.hpp"
#include "backends/cudnn/cudnn.hpp"
#include "backends/gpu/jit/disk_cache.hpp"
#include "backends/gpu/probes/bare_exchange.hpp"
#include "backends/gpu/vendor/runtime.hpp"
#include "backends/gpu/vendor/select.hpp"
#include "bindings.hpp"
#include "core/memory.hpp"
#include "stack/plan.hpp"

namespace nb = nanobind;

namespace recurra {
namespace {

using InputAddresses = std::tuple<Address, Address, Address, Address, Address>;

Inputs inputs_at(const Batch& batch, const std::vector<Weights>& weights, const InputAddresses& addresses) {
  const auto [x, h0, c0, resets, key] = addresses;
  return {.batch = &batch,
          .weights = weights,
          .x = pointer(x),
          .h0 = pointer(h0),
          .c0 = pointer(c0),
          .resets = pointer<std::uint8_t>(resets),
          .dropout_key = pointer<std::uint64_t>(key)};
}

// A call on the CPU may leave its workspace to the engine.
class CallPlace {
 public:
  CallPlace(const Plan& plan, Pass pass, Address stream, Address workspace)
      : place_{pointer(stream), pointer(workspace)} {
    if (workspace == 0 && plan.problem().device_kind == DeviceKind::cpu) {
      place_.workspace = kept_.emplace(plan.workspace_bytes(pass)).data();
    }
  }
  [[nodiscard]] const Place& get() const { return place_; }

 private:
  Place place_;
  std::optional<KeptMemory> kept_;
};

void forward(const Plan& plan, const Batch& batch, Address stream, Address workspace, const Addresses& weights,
             const InputAddresses& inputs, Address y, Address hn, Address cn, Address cell_states, Address reserve) {
  const auto groups = group_weights<Weights>(plan.problem(), weights);
  plan.forward(CallPlace(plan, Pass::forward, stream, workspace).get(), inputs_at(batch, groups, inputs),
               {.y = pointer(y),
                .hn = pointer(hn),
                .cn = pointer(cn),
                .cell_states = pointer(cell_states),
                .reserve = pointer(reserve)});
}

void backward(const Plan& plan, const Batch& batch, Address stream, Address workspace, const Addresses& weights,
              const InputAddresses& inputs, Address y, Address reserve, Address dy, Address dhn, Address dcn,
              Address dcell_states, Address dx, Address dh0, Address dc0, const Addresses& dweights) {
  const auto groups = group_weights<Weights>(plan.problem(), weights);
  const auto gradient_groups = group_weights<WeightGradients>(plan.problem(), dweights);
  plan.backward(CallPlace(plan, Pass::backward, stream, workspace).get(), inputs_at(batch, groups, inputs),
                {.y = pointer(y),
                 .reserve = pointer(reserve),
                 .dy = pointer(dy),
                 .dhn = pointer(dhn),
                 .dcn = pointer(dcn),
                 .dcell_states = pointer(dcell_states),
                 .dx = pointer(dx),
                 .dh0 = pointer(dh0),
                 .dc0 = pointer(dc0),
                 .weights = gradient_groups});
}

auto explain(const Plan& plan) {
  std::vector<std::tuple<Index, std::string, std::string, std::string>> rows;
  for (const Plan::Choice& choice : plan.explain()) {
    rows.emplace_back(choice.layer, choice.pass == Pass::forward ? "forward" : "backward", choice.kernel,
                      choice.reason);
  }
  return rows;
}

void translate(const std::exception_ptr& thrown, void* argument_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    switch (error.kind()) {
      case ErrorKind::invalid_argument:
        return PyErr_SetString(static_cast<PyObject*>(argument_error), error.what());
      case ErrorKind::unsupported:
        return PyErr_SetString(PyExc_NotImplementedError, error.what());
      case ErrorKind::out_of_memory:
        return PyErr_SetString(PyExc_MemoryError, error.what());
      case ErrorKind::device:
        return PyErr_SetString(PyExc_RuntimeError, error.what());
    }
  }
}

void bind_errors(nb::module_& module) {
  // PyTorch reports a caller's mistake as one or the other.
  const nb::tuple bases = nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError));
  PyObject* argument_error = PyErr_NewException("recurra._core.ArgumentError", bases.ptr(), nullptr);
  if (argument_error == nullptr) {
    throw nb::python_error();
  }
  module.attr("ArgumentError") = nb::handle(argument_error);
  nb::register_exception_translator(translate, argument_error);
}

void bind_problem(nb::module_& module) {
  nb::enum_<CellKind>(module, "CellKind")
      .value("lstm", CellKind::lstm)
      .value("gru", CellKind::gru)
      .value("tanh", CellKind::tanh)
      .value("relu", CellKind::relu);
  nb::enum_<DataType>(module, "DataType")
      .value("float32", DataType::float32)
      .value("float16", DataType::float16)
      .value("bfloat16", DataType::bfloat16)
      .value("float64", DataType::float64);
  nb::enum_<Direction>(module, "Direction")
      .value("forward", Direction::forward)
      .value("reverse", Direction::reverse)
      .value("both", Direction::both);
  nb::enum_<BatchKind>(module, "BatchKind")
      .value("dense", BatchKind::dense)
      .value("packed", BatchKind::packed)
      .value("padded", BatchKind::padded);
  nb::enum_<DeviceKind>(module, "DeviceKind").value("cpu", DeviceKind::cpu).value("gpu", DeviceKind::gpu);
  nb::enum_<Bare>(module, "Bare").value("no", Bare::no).value("yes", Bare::yes).value("converting", Bare::converting);

  nb::class_<Problem>(module, "Problem")
      .def(nb::init<>())
      .def_rw("cell", &Problem::cell)
      .def_rw("type", &Problem::type)
      .def_rw("input", &Problem::input)
      .def_rw("hidden", &Problem::hidden)
      .def_rw("projection", &Problem::projection)
      .def_rw("layers", &Problem::layers)
      .def_rw("direction", &Problem::direction)
      .def_rw("bias", &Problem::bias)
      .def_rw("dropout", &Problem::dropout)
      .def_rw("cell_clip", &Problem::cell_clip)
      .def_rw("batch_kind", &Problem::batch_kind)
      .def_rw("steps", &Problem::steps)
      .def_rw("batch", &Problem::batch)
      .def_rw("rows", &Problem::rows)
      .def_rw("resets", &Problem::resets)
      .def_rw("training", &Problem::training)
      .def_rw("tf32", &Problem::tf32)
      .def_rw("device_kind", &Problem::device_kind)
      .def_rw("device_index", &Problem::device_index)
      .def_rw("multiprocessors", &Problem::multiprocessors)
      .def_rw("threads", &Problem::threads)
      .def_rw("backend", &Problem::backend)
      .def_rw("bare", &Problem::bare);
}

// For `recurra doctor`.
void bind_survey(nb::module_& module) {
  module.def("cache_directory", gpu::cache_directory);
  module.def("describe_gpu", [](int index) {
    const gpu::DeviceProperties& device = gpu::open_runtime(index).properties();
    return std::tuple(device.name, device.architecture, device.multiprocessors, device.vendor);
  });
}

void bind_batch(nb::module_& module) {
  using Indices = std::vector<Index>;
  nb::class_<Batch>(module, "Batch")
      .def_static("dense", &Batch::dense)
      .def_static("packed", [](const Indices& batch_sizes, Index rows) { return Batch::packed(batch_sizes, rows); })
      .def_static("padded", [](Index steps, const Indices& lengths) { return Batch::padded(steps, lengths); })
      .def_static("padded_on_device",
                  [](Index steps, Index batch, Address lengths) {
                    return Batch::padded_on_device(steps, batch, pointer<Index>(lengths));
                  })
      .def_prop_ro("steps", &Batch::steps)
      .def_prop_ro("size", &Batch::size)
      .def_prop_ro("rows", &Batch::rows)
      .def("offsets", [](const Batch& batch) { return Indices(batch.offsets().begin(), batch.offsets().end()); });
}

void bind_plan(nb::module_& module) {
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const Problem&>(), WithoutGil())
      .def_static(
          "shared", [](const Problem& problem) { return shared_plans().get(problem); }, WithoutGil())
      .def_prop_ro("forward_bytes", [](const Plan& plan) { return plan.workspace_bytes(Pass::forward); })
      .def_prop_ro("backward_bytes", [](const Plan& plan) { return plan.workspace_bytes(Pass::backward); })
      .def_prop_ro("reserve_bytes", &Plan::reserve_bytes)
      .def("explain", explain)
      .def("forward", forward, WithoutGil())
      .def("backward", backward, WithoutGil());
  module.def("backend_names", backend_names, WithoutGil());
  module.def("cudnn_algorithms", cudnn::algorithm_names);
  module.def("share_of",
             [](int device, Address stream) { return gpu::open_runtime(device).share_of(pointer(stream)); });
  module.def("prefer_runtime", gpu::prefer_runtime);
  module.def("peak_flops", cpu::peak_flops, WithoutGil());
  module.def("read_seconds", cpu::read_seconds, WithoutGil());
  module.attr("EXCHANGE_BYTES") = gpu::kExchangeBytes;
  module.def("bare_exchange",
             [](int device, const std::string& strategy, unsigned steps, Address memory, Address stream) {
               gpu::launch_bare_exchange(device, strategy, steps, pointer(memory), pointer(stream));
             });
}

}  // namespace
}  // namespace recurra

NB_MODULE(_core, module) {  // NOLINT: the macro's own names and copies
  // Cached plans are meant to live until the process ends.
  nb::set_leak_warnings(false);
  recurra::bind_errors(module);
  recurra::bind_problem(module);
  recurra::bind_survey(module);
  recurra::bind_batch(module);
  recurra::bind_cell(module);
  recurra::bind_plan(module);
  recurra::bind_model(module);
  recurra::bind_tuning(module);
  recurra::bind_xla(module);
}

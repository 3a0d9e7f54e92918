// Models and streams. Tensors are NumPy arrays, whose sizes are checked here and whose shapes recurra.model checks.
#include "stack/model.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"

namespace recurra {
namespace {

using Read = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Written = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

// Null for None.
template <class Array>
auto* data_of(const Array& array, Index elements) {
  if (array.is_valid() && std::cmp_not_equal(array.size(), elements)) {
    fail(ErrorKind::invalid_argument, "an array has ", array.size(), " elements; this call needs ", elements);
  }
  return array.data();
}

Index h_size(const Problem& problem, Index batch) { return problem.layers * batch * problem.output_width(); }
Index c_size(const Problem& problem, Index batch) {
  return problem.layers * problem.directions() * batch * problem.hidden;
}

// A precision, and the addresses of the scales and the zero points.
using CodingAt = std::tuple<Precision, Address, Address>;

// `matrices` are in the order of the weights, less the biases.
void construct(Model* model, const Problem& problem, const Addresses& weights, const std::vector<CodingAt>& matrices,
               double gate_clip, bool reset_before, const Addresses& peepholes, bool coupled,
               const std::vector<std::tuple<int, double, double>>& activations) {
  std::vector<const void*> pointers;
  for (const Address address : peepholes) {
    pointers.push_back(pointer(address));
  }
  const std::vector<Weights> groups = group_weights<Weights>(problem, weights);
  std::vector<WeightsOf<Coding>> codings;
  std::size_t used = 0;
  const auto next = [&] {
    const auto [precision, scales, zero_points] = matrices.at(used++);
    return Coding{precision, pointer<float>(scales), pointer<std::int8_t>(zero_points)};
  };
  while (codings.size() < groups.size()) {
    codings.push_back({.input = next(), .recurrent = next(), .projection = problem.projection > 0 ? next() : Coding{}});
  }
  CellOptions variant = {
      .gate_clip = gate_clip, .peepholes = !peepholes.empty(), .reset_before = reset_before, .coupled = coupled};
  for (const auto& [kind, alpha, beta] : activations) {
    variant.activations.push_back({static_cast<Activation::Kind>(kind), alpha, beta});
  }
  new (model) Model(problem, {groups, codings, variant, pointers});
}

template <class T>
nb::bytes bytes_of(const std::vector<T>& values) {
  return nb::bytes(values.data(), values.size() * sizeof(T));
}

auto quantize(const nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>& matrix, Precision precision) {
  const cpu::QuantizedMatrix result = [&] {
    const nb::gil_scoped_release released;
    return cpu::quantize(matrix.data(), matrix.shape_ptr()[0], matrix.shape_ptr()[1], precision);
  }();
  return std::tuple(bytes_of(result.elements), bytes_of(result.scales), bytes_of(result.zero_points));
}

void run(const Model& model, const Batch& batch, int threads, const Read& x, const Read& h0, const Read& c0,
         const Written& y, const Written& hn, const Written& cn) {
  const Problem& problem = model.problem();
  const Index h = h_size(problem, batch.size());
  const Index c = c_size(problem, batch.size());
  model.run({.batch = &batch,
             .weights = {},
             .x = data_of(x, batch.rows() * problem.input),
             .h0 = data_of(h0, h),
             .c0 = data_of(c0, c)},
            {.y = data_of(y, batch.rows() * problem.output_width()), .hn = data_of(hn, h), .cn = data_of(cn, c)},
            threads);
}

void run_stream(Stream& stream, Index steps, const Read& x, const Written& y) {
  const Problem& problem = stream.problem();
  const Index rows = steps * problem.batch;
  stream.run(steps, data_of(x, rows * problem.input), data_of(y, rows * problem.output_width()));
}

void get_state(const Stream& stream, const Written& h, const Written& c) {
  const Problem& problem = stream.problem();
  stream.get_state(data_of(h, h_size(problem, problem.batch)), data_of(c, c_size(problem, problem.batch)));
}

void set_state(Stream& stream, const Read& h, const Read& c) {
  const Problem& problem = stream.problem();
  stream.set_state(data_of(h, h_size(problem, problem.batch)), data_of(c, c_size(problem, problem.batch)));
}

}  // namespace

void bind_model(nb::module_& module) {
  const auto array = nb::arg().noconvert();
  const auto optional = nb::arg().noconvert().none();
  nb::enum_<Precision>(module, "Precision")
      .value("float32", Precision::float32)
      .value("float16", Precision::float16)
      .value("bfloat16", Precision::bfloat16)
      .value("int8", Precision::int8);
  module.def("quantize", quantize, array, nb::arg());
  module.def("first_input_precision", cpu::first_input_precision);
  module.def("extensions", cpu::extensions);
  nb::class_<Model>(module, "Model")
      .def("__init__", construct, WithoutGil())
      .def("run", run, nb::arg(), nb::arg(), array, optional, optional, array, array, optional, WithoutGil());
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<const Model&, Index>(), WithoutGil())
      .def("run", run_stream, nb::arg(), array, array, WithoutGil())
      .def("reset", [](Stream& stream, const std::vector<Index>& sequences) { stream.reset(sequences); })
      .def("get_state", get_state, array, optional)
      .def("set_state", set_state, optional, optional);
}

}  // namespace recurra

// Models and streams. Tensors are NumPy arrays, whose sizes are checked here and whose shapes recurra.model checks.
#include "stack/model.hpp"

#include <nanobind/ndarray.h>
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

void construct(Model* model, const Problem& problem, const Addresses& weights, double gate_clip, bool reset_before,
               const Addresses& peepholes) {
  std::vector<const void*> pointers;
  for (const Address address : peepholes) {
    pointers.push_back(pointer(address));
  }
  new (model) Model(problem, group_weights<Weights>(problem, weights),
                    {.gate_clip = gate_clip, .peepholes = !peepholes.empty(), .reset_before = reset_before}, pointers);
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

void step(Stream& stream, const Read& x, const Written& y) {
  const Problem& problem = stream.problem();
  stream.step(data_of(x, problem.batch * problem.input), data_of(y, problem.batch * problem.output_width()));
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
  nb::class_<Model>(module, "Model")
      .def("__init__", construct, WithoutGil())
      .def("run", run, nb::arg(), nb::arg(), array, optional, optional, array, array, optional, WithoutGil());
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<const Model&, Index>(), WithoutGil())
      .def("step", step, array, array, WithoutGil())
      .def("get_state", get_state, array, optional)
      .def("set_state", set_state, optional, optional);
}

}  // namespace recurra

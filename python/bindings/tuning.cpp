// The planner's estimates, for scripts/tune.py. A device is described by numbers, so that a fit needs no GPU.
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backends/gpu/planner.hpp"
#include "bindings.hpp"

namespace recurra {
namespace {

using gpu::Hardware;

auto estimates(const Problem& problem, const Hardware& hardware, bool backward) {
  const gpu::Planner planner(problem, hardware);
  std::vector<std::pair<std::string, double>> all;
  for (const auto& candidate : planner.candidates(backward ? Pass::backward : Pass::forward, 0))
    all.emplace_back(gpu::request_for(*candidate), candidate->offer.cycles);
  return all;
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::class_<Hardware> hardware(module, "Hardware");
  hardware.def(nb::init<>()).def_rw("resident_clusters", &Hardware::resident_clusters);
  hardware.def_static("of", [](int index) { return gpu::hardware_of(gpu::open_runtime(index)); });
#define RECURRA_FIELD(name, path)                                 \
  hardware.def_prop_rw(                                           \
      #name, [](const Hardware& self) { return self.path.name; }, \
      [](Hardware& self, decltype(self.path.name) value) { self.path.name = value; });
  RECURRA_FIELD(capability, properties)
  RECURRA_FIELD(multiprocessors, properties)
  RECURRA_FIELD(shared_bytes, properties)
  RECURRA_FIELD(cooperates, properties)
  RECURRA_FIELD(shifts_registers, properties)
  RECURRA_FIELD(multiplies_in_groups, properties)
  RECURRA_FIELD(posts_packets, properties)
  RECURRA_FIELD(tf32, properties)
  RECURRA_FIELD(memory_rate, properties)
  RECURRA_FIELD(tensor_rate, properties)
  RECURRA_FIELD(float_rate, properties)
  RECURRA_FIELD(float64_slowness, properties)
  RECURRA_FIELD(cache_bytes, properties)
  RECURRA_FIELD(registers, properties.portable)
  RECURRA_FIELD(matrix_lanes, properties.portable)
  RECURRA_FIELD(flushes_float16, properties.portable)
  RECURRA_FIELD(float64_units, properties.portable)
#define RECURRA_CONSTANT(name, value) RECURRA_FIELD(name, constants)
#include "backends/gpu/constants.inc"
#undef RECURRA_CONSTANT
#undef RECURRA_FIELD
  module.def("estimates", estimates);
}

}  // namespace recurra

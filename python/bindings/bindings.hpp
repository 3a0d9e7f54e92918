#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "core/tensors.hpp"
#include "stack/plan_cache.hpp"

namespace recurra {

namespace nb = nanobind;

using Address = std::uintptr_t;
using Addresses = std::vector<Address>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(*-no-int-to-ptr, *-reinterpret-cast)
}

// `flat` is in the order of PyTorch's parameters, which leaves out the absent ones.
template <class Group>
std::vector<Group> group_weights(const Problem& problem, const Addresses& flat) {
  std::vector<Group> groups(static_cast<std::size_t>(problem.layers * problem.directions()));
  const std::size_t needed = groups.size() * ((problem.bias ? 4 : 2) + (problem.projection > 0 ? 1 : 0));
  if (flat.size() != needed) {
    fail(ErrorKind::invalid_argument, "got ", flat.size(), " weights; this stack needs ", needed);
  }
  auto next = flat.begin();
  for (Group& group : groups) {
    group.input = pointer(*next++);
    group.recurrent = pointer(*next++);
    if (problem.bias) {
      group.input_bias = pointer(*next++);
      group.recurrent_bias = pointer(*next++);
    }
    if (problem.projection > 0) {
      group.projection = pointer(*next++);
    }
  }
  return groups;
}

// Of all adapters. It is never destroyed, since XLA's threads may still be running as the process exits.
inline PlanCache& shared_plans() {
  static PlanCache& plans = *new PlanCache(1024);
  return plans;
}

void bind_cell(nb::module_& module);
void bind_model(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_xla(nb::module_& module);

}  // namespace recurra

// The two passes of one layer, as handlers that XLA calls. A call holds no address, so it may come from a cache on
// disk.
#include <functional>
#include <numeric>

#include "bindings.hpp"
#include "xla_frame.hpp"

namespace recurra {
namespace {

using xla::Frame;

Index product(const Index* first, const Index* last) {
  return std::accumulate(first, last, Index{1}, std::multiplies());
}

CellKind cell_named(std::string_view name) {
  for (const CellKind cell : {CellKind::lstm, CellKind::gru, CellKind::tanh, CellKind::relu}) {
    if (name_of(cell) == name) {
      return cell;
    }
  }
  fail(ErrorKind::invalid_argument, "there is no cell called ", name);
}

Direction direction_named(std::string_view name) {
  return name == "both" ? Direction::both : (name == "reverse" ? Direction::reverse : Direction::forward);
}

// For each direction. With two, each buffer has the first's and then the second's.
template <class Group>
std::array<Group, 2> weights_of(const Frame& frame, const std::array<std::string_view, 4>& names) {
  std::array<void*, 4> first{}, second{};
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const xla::Buffer* buffer = frame.find(names.at(i))) {
      const Index bytes = product(buffer->sizes, buffer->sizes + buffer->rank) * size_of(type_of(*buffer));
      first.at(i) = buffer->data;
      second.at(i) = advance(buffer->data, bytes / 2);
    }
  }
  return {Group{first[0], first[1], first[2], first[3]}, Group{second[0], second[1], second[2], second[3]}};
}

std::shared_ptr<const Plan> plan_of(const Frame& frame, const Batch& batch) {
  const xla::Buffer& x = frame.required("x");
  const xla::Buffer* reserve = frame.find("reserve");
  auto plan = shared_plans().get(with_batch({.cell = cell_named(frame.attribute("cell")),
                                             .type = type_of(x),
                                             .input = x.sizes[x.rank - 1],
                                             .hidden = frame.required("weight_hh").sizes[1],
                                             .direction = direction_named(frame.attribute("direction")),
                                             .bias = frame.find("bias_ih") != nullptr,
                                             .resets = frame.find("resets") != nullptr,
                                             .training = reserve != nullptr,
                                             .tf32 = frame.number("tf32") != 0,
                                             .device_kind = frame.on_gpu() ? DeviceKind::gpu : DeviceKind::cpu,
                                             .device_index = frame.device(),
                                             .threads = static_cast<int>(frame.number("threads")),
                                             .backend = frame.attribute("backend")},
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

// All the axes between time and the features are one batch.
void run(const Frame& frame, Pass pass) {
  const xla::Buffer& x = frame.required("x");
  const Batch batch = frame.batch(x.sizes[0], product(x.sizes + 1, x.sizes + x.rank - 1));
  const auto plan = plan_of(frame, batch);
  const auto weights = weights_of<Weights>(frame, {"weight_ih", "weight_hh", "bias_ih", "bias_hh"});
  const auto directions = static_cast<std::size_t>(plan->problem().directions());
  const Inputs inputs{.batch = &batch,
                      .weights = {weights.data(), directions},
                      .x = frame.data("x"),
                      .h0 = frame.data("h"),
                      .c0 = frame.data("c"),
                      .resets = frame.data<std::uint8_t>("resets")};
  const xla::Workspace workspace(frame, plan->workspace_bytes(pass));
  const Place place{frame.stream(), workspace.data()};
  if (pass == Pass::forward) {
    plan->forward(place, inputs,
                  {.y = frame.data("y"),
                   .hn = frame.data("hn"),
                   .cn = frame.data("cn"),
                   .cell_states = frame.data("cells"),
                   .reserve = frame.data("reserve")});
    return;
  }
  const auto gradients = weights_of<WeightGradients>(frame, {"dweight_ih", "dweight_hh", "dbias_ih", "dbias_hh"});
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
                  .weights = {gradients.data(), directions}});
}

template <void (*kRun)(const Frame&)>
xla::Failure* handler(xla::CallFrame* frame) {
  return xla::handle(frame, kRun);
}

}  // namespace

void xla::run_forward(const Frame& frame) { run(frame, Pass::forward); }
void xla::run_backward(const Frame& frame) { run(frame, Pass::backward); }

void bind_xla(nb::module_& module) {
  module.attr("XLA_FORWARD") = nb::capsule(reinterpret_cast<void*>(handler<xla::run_forward>));
  module.attr("XLA_BACKWARD") = nb::capsule(reinterpret_cast<void*>(handler<xla::run_backward>));
  module.attr("XLA_SCAN") = nb::capsule(reinterpret_cast<void*>(handler<xla::run_scan>));
}

}  // namespace recurra

#include "gpu/suite.hpp"

#include <fstream>
#include <sstream>

#include "backends/gpu/planner.hpp"
#include "gpu/cuda/devices.hpp"
#include "gpu/helpers.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;

// A row's passes, and what they become with dropout between two layers.
std::vector<Problem> suite() {
  std::vector<Problem> problems;
  for (auto [name, problem] : rows_of("suite.csv")) {
    if (problem.batch_kind == BatchKind::dense) problem.batch_kind = BatchKind::padded;
    problem.input = problem.hidden;
    if (!problem.training) problems.push_back(problem);
    problem.layers = 2;
    problem.dropout = 0.1;
    problems.push_back(problem);
  }
  return problems;
}

}  // namespace

std::vector<std::pair<std::string, Problem>> rows_of(const char* name) {
  std::ifstream file(text(RECURRA_ROWS, name));
  std::vector<std::pair<std::string, Problem>> rows;
  for (std::string line; std::getline(file, line);) {
    std::vector<std::string> field;
    std::istringstream fields(line);
    while (std::getline(fields, field.emplace_back(), ',')) {
    }
    if (field.at(1) != "gpu") continue;
    const auto named = [](const std::string& given, auto... values) {
      for (const auto value : {values...}) {
        if (name_of(value) == given) return value;
      }
      fail(ErrorKind::invalid_argument, "the suite has the unknown name ", given);
    };
    Problem problem =
        layer(named(field[2], lstm, gru, tanh, relu), named(field[11], float32, float16, bfloat16, float64),
              std::stoi(field[4]), std::stoi(field[10]));
    problem.input = std::stoi(field[3]);
    problem.layers = std::stoi(field[5]);
    problem.direction = field[6] == "2" ? Direction::both : Direction::forward;
    problem.projection = std::stoi(field[7]);
    problem.batch_kind = field[8] == "1" ? BatchKind::packed : BatchKind::dense;
    problem.steps = std::stoi(field[9]);
    problem.rows = problem.steps * problem.batch;
    for (const bool training : {false, true}) {
      problem.training = training;
      if (!training || contains(field[12], "train")) rows.emplace_back(field[0], problem);
    }
  }
  return rows;
}

Hardware nvidia(int capability) {
  Hardware hardware = {nvidia_device(capability), {}};
  hardware.resident_clusters[1] = hardware.properties.multiprocessors;
  if (!hardware.properties.clusters) return hardware;
  // A cluster cannot leave its GPC. These sizes give the numbers of resident clusters that an H100 reports.
  const std::vector<int> sizes = capability == 90 ? std::vector{18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2}
                                                  : std::vector{16, 16, 16, 16, 16, 16, 16, 16, 14, 14, 14};
  for (const int gpc : sizes) {
    for (int size = 2; size <= (capability == 90 ? 16 : 8); ++size) hardware.resident_clusters.at(size) += gpc / size;
  }
  return hardware;
}

Problem layer(CellKind cell, DataType type, Index hidden, Index batch) {
  return {.cell = cell,
          .type = type,
          .input = hidden,
          .hidden = hidden,
          .steps = 100,
          .batch = batch,
          .rows = 100 * batch,
          .training = true,
          .tf32 = true,
          .device_kind = DeviceKind::gpu};
}

std::shared_ptr<const Candidate> best(const Problem& problem, const Hardware& hardware, Pass pass) {
  const auto planner = std::make_shared<Planner>(problem, hardware);
  const PlannedStage stage = planner->stages().front();
  return {planner, (pass == Pass::forward ? stage.forward : stage.backward).get()};
}

std::set<KernelSource> suite_kernels(const Hardware& hardware) {
  std::set<KernelSource> kernels;
  for (const Problem& problem : suite())
    std::ranges::copy(sources_of(Planner(problem, hardware).stages()), std::inserter(kernels, kernels.end()));
  return kernels;
}

}  // namespace recurra::gpu

#include "support/differential.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "support/host_call.hpp"
#include "support/reference.hpp"

namespace recurra::test {
namespace {

// A tensor with fewer elements can be near zero by chance, so it is measured against the other results of its pass.
constexpr std::size_t kTinyTensor = 32;

double sum_of_squares(const Values& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

double mean_square(const Results& results, Pass wanted) {
  double sum = 0;
  double count = 0;
  for_each_result(
      [&](const auto& /*name*/, Pass pass, const Values& values) {
        sum += pass == wanted ? sum_of_squares(values) : 0;
        count += pass == wanted ? static_cast<double>(values.size()) : 0;
      },
      results);
  return count > 0 ? sum / count : 0;
}

// Of each tensor that `asked` has.
std::vector<TensorError> errors_of(const Results& actual, const Results& expected, const Results& asked) {
  const std::array typical = {mean_square(expected, Pass::forward), mean_square(expected, Pass::backward)};
  std::vector<TensorError> errors;
  const auto measure = [&](const std::string& name, Pass pass, const Values& got, const Values& want,
                           const Values& ask) {
    if (ask.empty()) {
      return;
    }
    double distance = 0;
    for (std::size_t i = 0; i < want.size(); ++i) {
      distance += (got.at(i) - want[i]) * (got.at(i) - want[i]);
    }
    const double pooled = typical.at(static_cast<std::size_t>(pass)) * static_cast<double>(want.size());
    const double scale = std::max(sum_of_squares(want), want.size() < kTinyTensor ? pooled : 0);
    errors.push_back({name, distance == 0 ? 0 : std::sqrt(distance / scale), 0});
  };
  for_each_result(measure, actual, expected, asked);
  return errors;
}

bool uses_tf32(const Problem& problem) {
  return problem.tf32 && problem.type == DataType::float32 && problem.device_kind == DeviceKind::gpu;
}

std::vector<Inexact> incumbents(const Problem& problem) {
  const int stored = significant_bits(problem.type);
  const int operand = uses_tf32(problem) ? significant_bits(DataType::float16) : stored;
  std::vector<Inexact> all = {{.stored_bits = stored, .operand_bits = operand}};
  if (problem.cell == CellKind::relu || std::isfinite(problem.cell_clip)) {
    all.push_back({.kink_margin = std::ldexp(2.0, -operand)});
  }
  return all;
}

void check_padding(const Batch& batch, const char* name, const Values& values, std::vector<std::string>& faults) {
  for (const Index row : padding_rows(batch)) {
    const Index width = std::ssize(values) / batch.rows();
    if (std::count(values.begin() + row * width, values.begin() + (row + 1) * width, 0.0) != width) {
      faults.push_back(text("row ", row, " of ", name, " is padding, but not zero"));
      return;
    }
  }
}

}  // namespace

bool Report::passes() const {
  return faults.empty() && std::all_of(errors.begin(), errors.end(), [](const auto& each) { return each.passes(); });
}

std::ostream& operator<<(std::ostream& out, const Report& report) {
  for (const std::string& fault : report.faults) {
    out << "\n  " << fault;
  }
  for (const TensorError& each : report.errors) {
    out << "\n  " << each.name << ": " << each.error << (each.passes() ? " <= " : " EXCEEDS ") << each.bound;
  }
  return out;
}

double error_floor(const Problem& problem) {
  switch (problem.type) {
    case DataType::float64:
      return 1e-12;
    case DataType::float32:
      return uses_tf32(problem) ? 1e-3 : 2e-6;
    case DataType::float16:
      return 1e-3;
    default:
      return 8e-3;
  }
}

Report judge(const Problem& problem, const Batch& batch, const Operands& operands, const Results& results) {
  const Results expected = reference(problem, batch, operands);
  Report report{errors_of(results, expected, results), {}};
  for (TensorError& each : report.errors) {
    each.bound = error_floor(problem);
  }
  for (const Inexact& inexact : incumbents(problem)) {
    if (report.passes()) {
      break;
    }
    const auto theirs = errors_of(reference(problem, batch, operands, inexact), expected, results);
    for (std::size_t i = 0; i < theirs.size(); ++i) {
      report.errors[i].bound =
          std::max(report.errors[i].bound, std::isfinite(theirs[i].error) ? 2 * theirs[i].error : 0);
    }
  }
  check_padding(batch, "y", results.y, report.faults);
  check_padding(batch, "cell_states", results.cell_states, report.faults);
  check_padding(batch, "dx", results.dx, report.faults);
  return report;
}

Report compare(const Problem& problem, const Batch& batch, const Operands& operands, const Options& options) {
  Problem whole = with_batch(problem, batch);
  whole.resets = !operands.resets.empty();
  const Plan plan(whole);
  HostCall call(plan, batch, operands, options);
  const std::vector<std::string> faults = call.run();
  Report report = judge(problem, batch, operands, call.results());
  report.faults.insert(report.faults.end(), faults.begin(), faults.end());
  return report;
}

testing::AssertionResult agrees(const Problem& problem, const Batch& batch, const Options& options) {
  const Report report = compare(problem, batch, random_operands(problem, batch, options), options);
  return testing::AssertionResult(report.passes())
         << text(describe(with_batch(problem, batch)), ", seed ", options.seed, report);
}

}  // namespace recurra::test

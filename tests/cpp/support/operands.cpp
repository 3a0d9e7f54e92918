#include "support/operands.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

namespace recurra::test {
namespace {

// The standard fixes an engine's output, but not a distribution's.
double unit(std::mt19937_64& engine) { return static_cast<double>(engine() >> 11) * 0x1p-53; }

}  // namespace

ResultsOf<Index> result_sizes(const Problem& problem) {
  const Index states = problem.layers * problem.directions() * problem.batch;
  const Index cell_width = problem.cell == CellKind::lstm ? problem.hidden : 0;
  ResultsOf<Index> sizes{.y = problem.rows * problem.output_width(),
                         .hn = states * problem.state_width(),
                         .cn = states * cell_width,
                         .cell_states = problem.rows * problem.directions() * cell_width,
                         .dx = problem.rows * problem.input,
                         .dh0 = states * problem.state_width(),
                         .dc0 = states * cell_width,
                         .dweights = {}};
  for (Index layer = 0; layer < problem.layers; ++layer) {
    sizes.dweights.insert(sizes.dweights.end(), problem.directions(), weight_sizes(problem, layer));
  }
  return sizes;
}

Batch random_batch(BatchKind kind, Index steps, Index size, std::uint64_t seed) {
  if (kind == BatchKind::dense) {
    return Batch::dense(steps, size);
  }
  std::mt19937_64 engine(seed);
  std::vector<Index> lengths(size);
  std::generate(lengths.begin(), lengths.end(), [&] { return 1 + static_cast<Index>(engine() % steps); });
  if (size > 0) {
    lengths[size / 2] = steps;
  }
  if (kind == BatchKind::padded) {
    if (size >= 3) {
      lengths[0] = 0;
    }
    return Batch::padded(steps, lengths);
  }
  std::vector<Index> batch_sizes(steps);
  for (Index step = 0; step < steps; ++step) {
    batch_sizes[step] = std::count_if(lengths.begin(), lengths.end(), [&](Index length) { return length > step; });
  }
  return Batch::packed(batch_sizes, std::accumulate(lengths.begin(), lengths.end(), Index{0}));
}

Index length_of(const Batch& batch, Index sequence) {
  const Index* const lengths = batch.device_lengths();
  return lengths != nullptr ? std::clamp<Index>(lengths[sequence], 0, batch.steps()) : batch.length(sequence);
}

std::vector<Index> padding_rows(const Batch& batch) {
  std::vector<Index> rows;
  for (Index sequence = 0; sequence < batch.size() && batch.kind() == BatchKind::padded; ++sequence) {
    for (Index step = length_of(batch, sequence); step < batch.steps(); ++step) {
      rows.push_back(batch.offset(step) + sequence);
    }
  }
  return rows;
}

Operands random_operands(const Problem& problem, const Batch& batch, const Options& options) {
  std::mt19937_64 engine(options.seed);
  const auto draw = [&](bool wanted, Index count, double bound = 1) {
    Values values(wanted ? count : 0);
    for (double& value : values) {
      value = round_to(problem.type, bound * (2 * unit(engine) - 1));
    }
    return values;
  };
  const std::vector<Index> padding = padding_rows(batch);
  const auto draw_rows = [&](bool wanted, Index count) {
    Values values = draw(wanted, count);
    for (const Index row : padding) {
      const Index width = std::ssize(values) / batch.rows();
      std::fill_n(values.begin() + row * width, width, std::nan(""));
    }
    return values;
  };

  const ResultsOf<Index> sizes = result_sizes(with_batch(problem, batch));
  Operands operands;
  for (const WeightsOf<Index>& counts : sizes.dweights) {
    const auto fill = [&](const char* /*name*/, Values& values, Index count) {
      values = draw(true, count, 1 / std::sqrt(problem.hidden));
    };
    for_each_weight(fill, operands.weights.emplace_back(), counts);
  }
  operands.x = draw_rows(true, sizes.dx);
  operands.h0 = draw(options.initial_state, sizes.hn);
  operands.c0 = draw(options.initial_state, sizes.cn);
  operands.dy = draw_rows(options.output_gradient, sizes.y);
  operands.dhn = draw(options.final_state, sizes.hn);
  operands.dcn = draw(options.final_state, sizes.cn);
  operands.dcell_states = draw_rows(options.cell_states, sizes.cell_states);
  operands.dropout_key = engine();
  operands.resets.resize(options.resets > 0 ? batch.rows() : 0);
  for (std::uint8_t& reset : operands.resets) {
    reset = unit(engine) < options.resets ? 1 + engine() % 255 : 0;
  }
  return operands;
}

std::string describe(const Problem& problem) {
  constexpr std::array kDirections = {"forward", "reverse", "both"};
  return text(name_of(problem.cell), " ", name_of(problem.type), problem.tf32 ? " tf32" : "", " I=", problem.input,
              " H=", problem.hidden, " P=", problem.projection, " L=", problem.layers, " ",
              kDirections.at(static_cast<std::size_t>(problem.direction)), problem.bias ? "" : " no-bias",
              " dropout=", problem.dropout, " clip=", problem.cell_clip, " ", name_of(problem.batch_kind),
              " T=", problem.steps, " B=", problem.batch, " R=", problem.rows,
              problem.training ? " training" : " inference", " threads=", problem.threads, " on ", problem.backend);
}

}  // namespace recurra::test

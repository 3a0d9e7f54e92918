#include "support/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "math/philox.hpp"

namespace recurra::test {
namespace {

double sigmoid(double z) { return 1 / (1 + std::exp(-z)); }

// Zeros if the tensor is absent.
Values slice(const Values& tensor, Index index, Index width) {
  return tensor.empty() ? Values(width) : Values(tensor.begin() + index * width, tensor.begin() + (index + 1) * width);
}

void add_to(Values& tensor, Index index, const Values& values) {
  for (Index i = 0; i < std::ssize(values) && !tensor.empty(); ++i) {
    tensor[index * std::ssize(values) + i] += values[i];
  }
}

Values rounded(int bits, Values values) {
  for (double& value : values) {
    value = round_to_bits(bits, value);
  }
  return values;
}

// What backward needs of one step of one sequence.
struct Record {
  Index row = 0;
  bool fresh = false;  // the state was zeroed before this step
  Values x, h_before, c_before;
  Values recurrent;  // W_hh h + b_hh
  Values gates;      // after their activations, but before ReLU
  Values c_unclipped, c;
  Values unprojected;
};

// One layer in one direction.
class Lane {
 public:
  Lane(const Problem& problem, const Batch& batch, const Operands& operands, const Inexact& inexact, Index index)
      : problem_(problem),
        batch_(batch),
        operands_(operands),
        inexact_(inexact),
        index_(index),
        hidden_(problem.hidden),
        gate_rows_(counts_of(problem.cell).gates * problem.hidden),
        weights_(operands.weights[index]),
        records_(batch.size()) {
    for (Values* matrix : {&weights_.input, &weights_.recurrent, &weights_.projection}) {
      *matrix = operand(*matrix);
    }
  }

  void forward(const Values& x, Values& y, Results& results) {
    for (Index sequence = 0; sequence < batch_.size(); ++sequence) {
      Values h = slice(operands_.h0, state_index(sequence), problem_.state_width());
      Values c = slice(operands_.c0, state_index(sequence), hidden_);
      records_[sequence] = visits(sequence);
      for (Record& step : records_[sequence]) {
        step.x = slice(x, step.row, input_width());
        step.h_before = step.fresh ? Values(h.size()) : h;
        step.c_before = step.fresh ? Values(c.size()) : c;
        h = run_step(step);
        c = step.c;
        add_to(y, output_index(step), h);
        if (is_last_layer()) {
          add_to(results.cell_states, output_index(step), c);
        }
      }
      add_to(results.hn, state_index(sequence), h);
      add_to(results.cn, state_index(sequence), c);
    }
  }

  void backward(const Values& dy, Values& dx, Results& results) const {
    for (Index sequence = 0; sequence < batch_.size(); ++sequence) {
      Values dh = slice(operands_.dhn, state_index(sequence), problem_.state_width());
      Values dc = slice(operands_.dcn, state_index(sequence), hidden_);
      for (auto step = records_[sequence].rbegin(); step != records_[sequence].rend(); ++step) {
        add_to(dh, 0, slice(dy, output_index(*step), problem_.state_width()));
        if (is_last_layer()) {
          add_to(dc, 0, slice(operands_.dcell_states, output_index(*step), hidden_));
        }
        add_to(dx, step->row, pull_step(*step, dh, dc, results.dweights[index_]));
        if (step->fresh) {
          dh = Values(dh.size());
          dc = Values(dc.size());
        }
      }
      add_to(results.dh0, state_index(sequence), dh);
      add_to(results.dc0, state_index(sequence), dc);
    }
  }

 private:
  [[nodiscard]] Index layer() const { return index_ / problem_.directions(); }
  [[nodiscard]] int direction() const { return static_cast<int>(index_ % problem_.directions()); }
  [[nodiscard]] bool is_last_layer() const { return layer() == problem_.layers - 1; }
  [[nodiscard]] Index input_width() const { return problem_.input_width(layer()); }
  [[nodiscard]] Index state_index(Index sequence) const { return index_ * batch_.size() + sequence; }
  [[nodiscard]] Index output_index(const Record& step) const { return step.row * problem_.directions() + direction(); }
  [[nodiscard]] Values stored(Values values) const { return rounded(inexact_.stored_bits, std::move(values)); }
  [[nodiscard]] Values operand(Values values) const { return rounded(inexact_.operand_bits, std::move(values)); }
  [[nodiscard]] bool is_inside(double distance) const {
    return (distance > 0) != (std::abs(distance) < inexact_.kink_margin);
  }

  // A reset at t cuts the link between t - 1 and t, whichever way the lane crosses it.
  [[nodiscard]] std::vector<Record> visits(Index sequence) const {
    const Index length = length_of(batch_, sequence);
    const bool reversed = problem_.runs_reversed(direction());
    std::vector<Record> records(length);
    for (Index i = 0; i < length; ++i) {
      const Index step = reversed ? length - 1 - i : i;
      const Index cut = reversed ? step + 1 : step;
      records[i].row = batch_.offset(step) + sequence;
      records[i].fresh =
          !operands_.resets.empty() && cut < length && operands_.resets[batch_.offset(cut) + sequence] != 0;
    }
    return records;
  }

  [[nodiscard]] Values affine(const Values& matrix, const Values& bias, Index rows, const Values& input) const {
    const Values in = operand(input);
    Values out = slice(bias, 0, rows);
    for (Index row = 0; row < rows; ++row) {
      out[row] += std::inner_product(in.begin(), in.end(), matrix.begin() + row * std::ssize(in), 0.0);
    }
    return stored(out);
  }

  // Adds to the matrix's gradient, and returns the input's.
  Values pull_product(const Values& matrix, const Values& input, const Values& gradient, Values& dmatrix) const {
    const Values in = operand(input);
    const Values dout = operand(stored(gradient));
    Values din(in.size());
    for (std::size_t row = 0; row < dout.size(); ++row) {
      for (std::size_t column = 0; column < in.size(); ++column) {
        din[column] += dout[row] * matrix[row * in.size() + column];
        dmatrix[row * in.size() + column] += dout[row] * in[column];
      }
    }
    return stored(din);
  }

  // Returns h.
  Values run_step(Record& step) const {
    const Values input = affine(weights_.input, weights_.input_bias, gate_rows_, step.x);
    step.recurrent = affine(weights_.recurrent, weights_.recurrent_bias, gate_rows_, step.h_before);
    step.gates = Values(gate_rows_);
    step.c = step.c_unclipped = step.unprojected = Values(hidden_);
    for (Index unit = 0; unit < hidden_; ++unit) {
      step.unprojected[unit] = run_unit(step, input, unit);
    }
    for (Values* values : {&step.gates, &step.c, &step.unprojected}) {
      *values = stored(*values);
    }
    return problem_.projection > 0 ? affine(weights_.projection, {}, problem_.projection, step.unprojected)
                                   : step.unprojected;
  }

  double run_unit(Record& step, const Values& input, Index unit) const {
    const auto at = [&](int gate) { return gate * hidden_ + unit; };
    const auto sum = [&](int gate) { return input[at(gate)] + step.recurrent[at(gate)]; };
    switch (problem_.cell) {
      case CellKind::lstm: {
        const double i = step.gates[at(0)] = sigmoid(sum(0));
        const double f = step.gates[at(1)] = sigmoid(sum(1));
        const double g = step.gates[at(2)] = std::tanh(sum(2));
        const double o = step.gates[at(3)] = sigmoid(sum(3));
        step.c_unclipped[unit] = f * step.c_before[unit] + i * g;
        step.c[unit] = std::clamp(step.c_unclipped[unit], -problem_.cell_clip, problem_.cell_clip);
        return o * std::tanh(step.c[unit]);
      }
      case CellKind::gru: {
        const double r = step.gates[at(0)] = sigmoid(sum(0));
        const double z = step.gates[at(1)] = sigmoid(sum(1));
        const double n = step.gates[at(2)] = std::tanh(input[at(2)] + r * step.recurrent[at(2)]);
        return (1 - z) * n + z * step.h_before[unit];
      }
      case CellKind::tanh:
        return step.gates[unit] = std::tanh(sum(0));
      default:
        step.gates[unit] = sum(0);
        return std::max(sum(0), 0.0);
    }
  }

  // Takes dh and dc from after the step to before it, and returns dx.
  Values pull_step(const Record& step, Values& dh, Values& dc, WeightsOf<Values>& dweights) const {
    const Values dcell = problem_.projection > 0
                             ? pull_product(weights_.projection, step.unprojected, dh, dweights.projection)
                             : stored(dh);
    Values dinput(gate_rows_);
    for (Index unit = 0; unit < hidden_; ++unit) {
      pull_unit(step, unit, dcell[unit], dc[unit], dinput);
    }
    Values drecurrent = dinput;
    Values direct(dh.size());
    for (Index unit = 0; unit < hidden_ && problem_.cell == CellKind::gru; ++unit) {
      drecurrent[2 * hidden_ + unit] *= step.gates[unit];
      direct[unit] = dcell[unit] * step.gates[hidden_ + unit];
    }
    dh = pull_product(weights_.recurrent, step.h_before, drecurrent, dweights.recurrent);
    add_to(dh, 0, direct);
    dc = stored(dc);
    add_to(dweights.input_bias, 0, stored(dinput));
    add_to(dweights.recurrent_bias, 0, stored(drecurrent));
    return pull_product(weights_.input, step.x, dinput, dweights.input);
  }

  void pull_unit(const Record& step, Index unit, double dh, double& dc, Values& dinput) const {
    const auto at = [&](int gate) { return gate * hidden_ + unit; };
    const auto gate = [&](int index) { return step.gates[at(index)]; };
    const auto slope = [&](int index) { return gate(index) * (1 - gate(index)); };
    switch (problem_.cell) {
      case CellKind::lstm: {
        const double squashed = std::tanh(step.c[unit]);
        const bool clipped = !is_inside(1 - std::abs(step.c_unclipped[unit]) / problem_.cell_clip);
        const double through = clipped ? 0 : dc + dh * gate(3) * (1 - squashed * squashed);
        dinput[at(0)] = through * gate(2) * slope(0);
        dinput[at(1)] = through * step.c_before[unit] * slope(1);
        dinput[at(2)] = through * gate(0) * (1 - gate(2) * gate(2));
        dinput[at(3)] = dh * squashed * slope(3);
        dc = through * gate(1);
        break;
      }
      case CellKind::gru:
        dinput[at(2)] = dh * (1 - gate(1)) * (1 - gate(2) * gate(2));
        dinput[at(1)] = dh * (step.h_before[unit] - gate(2)) * slope(1);
        dinput[at(0)] = dinput[at(2)] * step.recurrent[at(2)] * slope(0);
        break;
      case CellKind::tanh:
        dinput[unit] = dh * (1 - gate(0) * gate(0));
        break;
      default:
        // An exact zero comes from zero operands, which every implementation sees alike.
        dinput[unit] = gate(0) != 0 && is_inside(gate(0)) ? dh : 0;
    }
  }

  const Problem& problem_;
  const Batch& batch_;
  const Operands& operands_;
  Inexact inexact_;
  Index index_;
  Index hidden_;
  Index gate_rows_;
  WeightsOf<Values> weights_;
  std::vector<std::vector<Record>> records_;  // by sequence, in the order visited
};

Values dropped(double probability, std::uint64_t key, Index layer, Values values) {
  const auto mask = math::DropoutMask::of(probability);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const bool kept = mask.keeps(math::DropoutMask::words(key, layer, i / 4).word[i % 4]);
    values[i] *= kept ? 1 / (1 - probability) : 0;
  }
  return values;
}

}  // namespace

Results reference(const Problem& problem, const Batch& batch, const Operands& operands, const Inexact& inexact) {
  const ResultsOf<Index> sizes = result_sizes(with_batch(problem, batch));
  Results results;
  results.dweights.resize(sizes.dweights.size());
  for_each_result([&](const auto& /*name*/, Pass pass, Values& values,
                      Index size) { values.resize(pass == Pass::forward || problem.training ? size : 0); },
                  results, sizes);
  const auto between = [&](Index layer, const Values& values) {
    return rounded(inexact.stored_bits, dropped(problem.dropout, operands.dropout_key, layer, values));
  };

  std::vector<Lane> lanes;
  for (Index layer = 0; layer < problem.layers; ++layer) {
    const Values x = layer == 0 ? operands.x : between(layer - 1, results.y);
    results.y = Values(sizes.y);
    for (int direction = 0; direction < problem.directions(); ++direction) {
      lanes.emplace_back(problem, batch, operands, inexact, std::ssize(lanes)).forward(x, results.y, results);
    }
  }
  for (Index layer = problem.layers - 1; layer >= 0 && problem.training; --layer) {
    const Values dy = layer == problem.layers - 1 ? operands.dy : between(layer, results.dx);
    results.dx = Values(batch.rows() * problem.input_width(layer));
    for (int direction = 0; direction < problem.directions(); ++direction) {
      lanes[layer * problem.directions() + direction].backward(dy, results.dx, results);
    }
  }
  for_each_result(
      [&](const auto& /*name*/, Pass /*pass*/, Values& values) { values = rounded(inexact.stored_bits, values); },
      results);
  return results;
}

}  // namespace recurra::test

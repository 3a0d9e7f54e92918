#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/scratch.hpp"

// A weight matrix as the right side of a product. Ranges of outputs start on whole vectors, and the product's `out`
// starts at the range.
namespace recurra::cpu {

// For left * transpose(W) + bias, where W is [gates * units, depth]. The result has a vector of units for each gate in
// turn, and then the next vector of units, so that any range of units has all that its cells need.
template <class Real>
class ForwardWeights {
 public:
  ForwardWeights(Region& region, const Layer<Real>& layer, Index gates, Index units, Index depth)
      : layer_(layer),
        lanes_(layer.kernels.lanes),
        gates_(gates),
        units_(units),
        depth_(depth),
        in_place_(layer.reads_weights_in_place()),
        columns_(region.rows<Real>(in_place_ ? 0 : gates * divide_up(units, lanes_), depth * lanes_)),
        bias_(region.rows<Real>(1, gates * layer.padded(units)).data) {}

  void pack(const void* weights, const void* bias, Range units) const {
    for_each_column(units, [&](Index column, Range rows) {
      layer_.matrix(bias, 0).from(0, rows.first).load(0, {0, rows.size()}, bias_ + column * lanes_);
      if (!in_place_) {
        layer_.kernels.stored.transpose(block(weights, rows), {columns_[column], lanes_});
      }
    });
  }

  void multiply(const void* weights, Rows<const Real> left, Index rows, Range units, Rows<Real> out) const {
    const Rows<const Real> bias = {bias_, 0};
    const Index first = units.first / lanes_ * gates_;
    if (in_place_) {
      for_each_column(units, [&](Index column, Range weight_rows) {
        layer_.kernels.stored.multiply_in_place(
            {left, rows, bias.from(0, column * lanes_), out.from(0, (column - first) * lanes_)},
            block(weights, weight_rows));
      });
    } else {
      layer_.kernels.multiply({left, rows, bias.from(0, first * lanes_), out}, columns_.from(first, 0),
                              divide_up(units.size(), lanes_) * gates_, depth_);
    }
  }

  [[nodiscard]] Rows<const Real> columns() const { return columns_; }
  [[nodiscard]] const Real* bias() const { return bias_; }

 private:
  [[nodiscard]] Block block(const void* weights, Range rows) const {
    return layer_.matrix(weights, depth_).block(rows, {0, depth_});
  }

  // Gives each column's index and its rows of W, in the order in which those lie.
  template <class Function>
  void for_each_column(Range units, const Function& function) const {
    const Index first = units.first / lanes_ * gates_;
    for (Index gate = 0; gate < gates_; ++gate) {
      Index column = first + gate;
      units.for_each_piece(lanes_, [&](Range vector) {
        function(column, Range{gate * units_ + vector.first, gate * units_ + vector.last});
        column += gates_;
      });
    }
  }

  const Layer<Real>& layer_;
  Index lanes_, gates_, units_, depth_;
  bool in_place_;
  Rows<Real> columns_;
  Real* bias_;
};

// All that forward multiplies by, in one direction.
template <class Real>
struct LayerWeights {
  LayerWeights(Region& region, const Layer<Real>& layer)
      : input(region, layer, layer.cell.gates, layer.hidden, layer.input),
        recurrent(region, layer, layer.cell.gates - (layer.variant.reset_before ? 1 : 0), layer.hidden, layer.state),
        candidate(region, layer, 1, layer.variant.reset_before ? layer.hidden : 0, layer.state),
        projection(region, layer, 1, layer.problem.projection, layer.hidden),
        peepholes(layer.variant.peepholes ? region.rows<Real>(3, layer.hidden) : Rows<Real>{}) {}

  void pack(const Weights& given, Range units, Range projected) const {
    input.pack(given.input, given.input_bias, units);
    recurrent.pack(given.recurrent, given.recurrent_bias, units);
    projection.pack(given.projection, nullptr, projected);
  }

  ForwardWeights<Real> input, recurrent, candidate, projection;
  Rows<Real> peepholes;
};

// For left * W + addend, where W is [depth, width].
template <class Real>
class BackwardWeights {
 public:
  BackwardWeights(Region& region, const Layer<Real>& layer, Index depth, Index width)
      : layer_(layer),
        lanes_(layer.kernels.lanes),
        depth_(depth),
        width_(width),
        columns_(region.rows<Real>(divide_up(width, lanes_), depth * lanes_)) {}

  void pack(const void* weights, const Job& job) const {
    const Range range = job.common_share(width_, lanes_);
    layer_.kernels.stored.pack(layer_.matrix(weights, width_).block({0, depth_}, range), columns(range));
  }

  void multiply(const Product<Real>& product, Range range) const {
    // With one member planned, the range is always the same, and so is the rounding.
    const bool alone = product.rows == 1 && layer_.split.members == 1;
    (alone ? layer_.kernels.multiply_row : layer_.kernels.multiply)(product, columns(range),
                                                                    divide_up(range.size(), lanes_), depth_);
  }

 private:
  [[nodiscard]] Rows<Real> columns(Range range) const { return columns_.from(range.first / lanes_, 0); }

  const Layer<Real>& layer_;
  Index lanes_, depth_, width_;
  Rows<Real> columns_;
};

}  // namespace recurra::cpu

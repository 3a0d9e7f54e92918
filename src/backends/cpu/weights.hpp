#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/quantize.hpp"
#include "backends/cpu/scratch.hpp"

// A weight matrix as the right side of a product. Ranges of outputs start on whole vectors, and the product's `out`
// starts at the range.
namespace recurra::cpu {

// For left * transpose(W) + bias, where W is [gates * units, depth]. The result has a vector of units for each gate in
// turn, and then the next vector of units, so that any range of units has all that its cells need.
template <class Real>
class ForwardWeights {
 public:
  ForwardWeights(Region& region, const Layer<Real>& layer, const Method<Real>& method, Index gates, Index units,
                 Index depth)
      : layer_(layer),
        method_(method),
        lanes_(layer.kernels.lanes),
        gates_(gates),
        units_(units),
        depth_(depth),
        columns_(region.rows<Real>(method.in_place ? 0 : gates * divide_up(units, lanes_),
                                   method.column_size(depth, lanes_))),
        bias_(region.rows<Real>(1, gates * layer.padded(units)).data) {}

  void pack(const void* weights, const void* bias, Range units) const {
    for_each_column(units, [&](Index column, Range rows) {
      pack_bias(bias, column, rows);
      if (!method_.in_place) {
        method_.transpose(block(weights, rows), {columns_[column], lanes_});
      }
    });
  }

  // For a Model, from a matrix in which these weights start at `first_row`.
  void prepack(const void* weights, const Coding& coding, const void* bias, Index first_row = 0) const {
    for_each_column({0, units_}, [&](Index column, Range rows) {
      rows = {first_row + rows.first, first_row + rows.last};
      pack_bias(bias, column, rows);
      pack_column(weights, coding, rows, depth_, method_, lanes_, columns_[column]);
    });
  }

  [[nodiscard]] Rows<const Real> prepared(Rows<const Real> left, Index rows, Rows<Real> room) const {
    return method_.prepared(left, rows, depth_, room);
  }

  // `left` has been prepared.
  void multiply(const void* weights, Rows<const Real> left, Index rows, Range units, Rows<Real> out) const {
    const Rows<const Real> bias = {bias_, 0};
    const Index first = units.first / lanes_ * gates_;
    if (method_.in_place) {
      for_each_column(units, [&](Index column, Range weight_rows) {
        layer_.kernels.stored.multiply_in_place(
            {left, rows, bias.from(0, column * lanes_), out.from(0, (column - first) * lanes_)},
            block(weights, weight_rows));
      });
    } else {
      // A stream takes the same way as a whole call, since the batch is the same. Real's way would depend on the split.
      const bool alone = &method_ != &layer_.by_input && layer_.problem.batch == 1 && method_.group > 1;
      (alone ? method_.multiply_row : method_.multiply)({left, rows, bias.from(0, first * lanes_), out},
                                                        columns_.from(first, 0),
                                                        divide_up(units.size(), lanes_) * gates_, depth_);
    }
  }

  [[nodiscard]] Rows<const Real> columns() const { return columns_; }
  [[nodiscard]] const Real* bias() const { return bias_; }

 private:
  void pack_bias(const void* bias, Index column, Range rows) const {
    layer_.matrix(bias, 0).from(0, rows.first).load(0, {0, rows.size()}, bias_ + column * lanes_);
  }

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
  const Method<Real>& method_;
  Index lanes_, gates_, units_, depth_;
  Rows<Real> columns_;
  Real* bias_;
};

// All that forward multiplies by, in one direction.
template <class Real>
struct LayerWeights {
  LayerWeights(Region& region, const Layer<Real>& layer)
      : input(region, layer, layer.by_input, layer.cell.gates, layer.hidden, layer.input),
        recurrent(region, layer, layer.by_state, layer.cell.gates - (layer.resets_first() ? 1 : 0), layer.hidden,
                  layer.state),
        candidate(region, layer, layer.by_state, 1, layer.resets_first() ? layer.hidden : 0, layer.state),
        projection(region, layer, layer.by_projection, 1, layer.problem.projection, layer.hidden),
        peepholes(layer.has_peepholes() ? region.rows<Real>(3, layer.hidden) : Rows<Real>{}) {}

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
  BackwardWeights(Region& region, const Layer<Real>& layer, const Method<Real>& method, Index depth, Index width)
      : layer_(layer),
        method_(method),
        lanes_(layer.kernels.lanes),
        depth_(depth),
        width_(width),
        columns_(region.rows<Real>(method.in_place ? 0 : divide_up(width, lanes_), method.column_size(depth, lanes_))) {
  }

  void pack(const void* weights, const Job& job) const {
    const Range range = job.common_share(width_, lanes_);
    if (!method_.in_place) {
      method_.pack(block(weights, range), columns(range));
    }
  }

  [[nodiscard]] Rows<const Real> prepared(Rows<const Real> left, Index rows, Rows<Real> room) const {
    return method_.prepared(left, rows, depth_, room);
  }

  // The left side has been prepared.
  void multiply(const void* weights, const Product<Real>& product, Range range) const {
    if (method_.in_place) {
      return layer_.kernels.stored.multiply_back_in_place(product, block(weights, range));
    }
    // With one member planned, the range is always the same, and so is the rounding.
    const bool alone = product.rows == 1 && layer_.split.members == 1;
    (alone ? method_.multiply_row : method_.multiply)(product, columns(range), divide_up(range.size(), lanes_), depth_);
  }

 private:
  [[nodiscard]] Block block(const void* weights, Range range) const {
    return layer_.matrix(weights, width_).block({0, depth_}, range);
  }
  [[nodiscard]] Rows<Real> columns(Range range) const { return columns_.from(range.first / lanes_, 0); }

  const Layer<Real>& layer_;
  const Method<Real>& method_;
  Index lanes_, depth_, width_;
  Rows<Real> columns_;
};

}  // namespace recurra::cpu

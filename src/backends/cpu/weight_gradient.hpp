#pragma once

#include <functional>

#include "backends/cpu/layer.hpp"
#include "backends/cpu/scratch.hpp"

namespace recurra::cpu {

// A thread's own room for a piece of a large product.
template <class Real>
struct Workbench {
  static constexpr Index kColumns = 24;

  Workbench(Region& region, const Layer<Real>& layer)
      : rows(layer.kernels.paired.multiply == nullptr ? 48 : 96),
        width(kColumns * layer.kernels.lanes),
        left(region.rows<Real>(rows, round_up(layer.chunk, layer.kernels.lanes))),
        tile(region.rows<Real>(rows, width)),
        pairs(region.rows<Real>(
            rows / layer.kernels.lanes,
            layer.kernels.paired.prepared_size(layer.chunk, layer.kernels.lanes) * layer.kernels.lanes)),
        prepared(region.rows<Real>(
            layer.chunk, layer.kernels.paired.prepared_size(layer.cell.gates * layer.hidden, layer.kernels.lanes))) {}

  Index rows;  // whole tiles of the product
  Index width;
  Rows<Real> left;      // [rows, slots]
  Rows<Real> tile;      // [rows, width]
  Rows<Real> pairs;     // `left` before it is transposed
  Rows<Real> prepared;  // a left side, by slot
};

// One job's part of the gradients of W and b in `output = input * transpose(W) + b`. Products add to sums of Real,
// which are moved to totals in double precision now and then, so that the error does not grow with the number of rows.
template <class Real>
class WeightGradient {
 public:
  WeightGradient(Region& region, const Layer<Real>& layer, const Multiplier<Real>& multiplier, Index inputs,
                 Index outputs)
      : layer_(layer),
        multiplier_(multiplier),
        inputs_(inputs),
        outputs_(outputs),
        // A padded batch may have no chunk at all, and then nothing would write the zeros.
        direct_(layer.split.slices == 1 && layer.problem.batch <= layer.group && layer.problem.rows <= layer.chunk &&
                layer.problem.batch_kind != BatchKind::padded),
        long_(divide_up(layer.problem.batch, layer.split.slices) * layer.problem.steps > kMaxRowsInSums),
        packed_(region.rows<Real>(divide_up(inputs, lanes()), multiplier.column_size(layer.chunk, lanes()))),
        sums_(region.rows<Real>(direct_ ? 0 : outputs, inputs)),
        totals_(region.rows<double>(long_ ? outputs : 0, inputs)),
        bias_totals_(region.rows<double>(1, outputs).data) {}

  // Says where the results will go. Nothing is computed for a null one.
  void aim(void* weights, void* bias) {
    weights_ = weights;
    bias_ = bias;
  }
  [[nodiscard]] bool needs_inputs() const { return weights_ != nullptr; }

  void start(const Job& job) const {
    const Range outputs = job.share(outputs_, lanes());
    clear(bias_totals_, outputs);
    for (auto [row, end] = summed(outputs); row < end; ++row) {
      clear(sums_[row], {0, layer_.padded(inputs_)});
      if (long_) {
        clear(totals_[row], {0, inputs_});
      }
    }
  }

  // The crew meets before take_inputs, and again before add_chunk.
  void take_inputs(const Job& job, Rows<const Real> inputs, Index slots) const {
    if (needs_inputs()) {
      const Range range = job.share(inputs_, lanes());
      multiplier_.pack_native({inputs[0] + range.first, inputs.stride, slots, range.size()}, columns(range));
    }
  }

  void add_chunk(const Job& job, Rows<const Real> d_outputs, Index slots, const Workbench<Real>& bench) {
    const Range share = job.share(outputs_, lanes());
    if (rows_in_sums_ + slots > kMaxRowsInSums) {
      move_sums_to_totals(share);
    }
    rows_in_sums_ += slots;
    share.for_each_piece(bench.rows, [&](Range outputs) {
      const Rows<const Real> strip = d_outputs.from(0, outputs.first);
      if (bias_ != nullptr) {
        layer_.kernels.add_rows(strip, slots, outputs.size(), bias_totals_ + outputs.first);
      }
      if (needs_inputs()) {
        transpose({strip.data, strip.stride, slots, outputs.size()}, bench);
        multiply(bench, outputs, slots);
      }
    });
  }

  // Leaves the whole of this job's part in the sums.
  void finish(const Job& job) const {
    for (auto [row, end] = summed(job.share(outputs_, lanes())); long_ && row < end; ++row) {
      add(totals_[row], {0, inputs_}, sums_[row]);
    }
  }

  // Adds another job's part to this one. Each thread of a direction merges, and then stores, its own outputs.
  void merge(const Job& job, const WeightGradient& other) const {
    const Range outputs = job.common_share(outputs_, lanes());
    add(other.bias_totals_, outputs, bias_totals_);
    for (auto [row, end] = summed(outputs); row < end; ++row) {
      add(other.sums_[row], {0, inputs_}, sums_[row]);
    }
  }

  void store(const Job& job, const Workbench<Real>& bench) const {
    const Range outputs = job.common_share(outputs_, lanes());
    outputs.for_each_piece(bench.width, [&](Range piece) {
      std::copy_n(bias_totals_ + piece.first, piece.size(), bench.tile[0]);
      layer_.matrix(bias_, outputs_).store_from_start(0, piece, bench.tile[0]);
    });
    for (auto [row, end] = summed(outputs); row < end; ++row) {
      layer_.matrix(weights_, inputs_).store(row, {0, inputs_}, sums_[row]);
    }
  }

 private:
  static constexpr Index kMaxRowsInSums = 4096;

  template <class From, class To>
  static void add(const From* from, Range range, To* to) {
    std::transform(from + range.first, from + range.last, to + range.first, to + range.first, std::plus{});
  }

  [[nodiscard]] Index lanes() const { return layer_.kernels.lanes; }
  [[nodiscard]] Rows<Real> columns(Range inputs) const { return packed_.from(inputs.first / lanes(), 0); }
  // Those of `outputs` that have a row of sums in use.
  [[nodiscard]] Range summed(Range outputs) const { return needs_inputs() && !direct_ ? outputs : Range{}; }

  void transpose(const Block& strip, const Workbench<Real>& bench) const {
    if (multiplier_.group == 1) {
      return layer_.kernels.native.transpose(strip, bench.left);
    }
    multiplier_.pack_native(strip, bench.pairs);
    for (Index first = 0; first < strip.width; first += lanes()) {
      layer_.kernels.native.transpose(
          {bench.pairs[first / lanes()], lanes(), multiplier_.words(strip.rows, lanes()), lanes()},
          bench.left.from(first, 0));
    }
  }

  void multiply(const Workbench<Real>& bench, Range outputs, Index slots) const {
    // Over few slots the time goes to writing the gradient, which is faster in the order of its rows.
    const Index fold = direct_ && slots <= 16 ? 8 : 1;
    const Rows<Real> tile = {bench.tile.data, bench.tile.stride * fold};
    outputs.for_each_piece(bench.rows / fold, [&](Range rows) {
      Range{0, inputs_}.for_each_piece(bench.width * fold, [&](Range inputs) {
        const Rows<Real> out = direct_ ? tile : sums_.from(rows.first, inputs.first);
        multiplier_.multiply(
            {bench.left.from(rows.first - outputs.first, 0), rows.size(), direct_ ? Rows<Real>{} : out, out},
            columns(inputs), divide_up(inputs.size(), lanes()), slots);
        for (Index i = 0; direct_ && i < rows.size(); ++i) {
          layer_.matrix(weights_, inputs_).store_from_start(rows.first + i, inputs, out[i]);
        }
      });
    });
  }

  void move_sums_to_totals(Range outputs) {
    for (auto [row, end] = summed(outputs); row < end; ++row) {
      layer_.kernels.add_rows(sums_.from(row, 0), 1, inputs_, totals_[row]);
      clear(sums_[row], {0, inputs_});
    }
    rows_in_sums_ = 0;
  }

  const Layer<Real>& layer_;
  const Multiplier<Real>& multiplier_;
  Index inputs_, outputs_;
  bool direct_;  // the call is one chunk, whose product is the gradient
  bool long_;    // the job may have more rows than the sums take
  Rows<Real> packed_;
  Rows<Real> sums_;      // [outputs, inputs]
  Rows<double> totals_;  // the same
  double* bias_totals_;
  Index rows_in_sums_ = 0;
  void* weights_ = nullptr;
  void* bias_ = nullptr;
};

}  // namespace recurra::cpu

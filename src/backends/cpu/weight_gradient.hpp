#pragma once

#include <functional>

#include "backends/cpu/layer.hpp"
#include "backends/cpu/scratch.hpp"

namespace recurra::cpu {

// A thread's own room for a piece of a large product.
template <class Real>
struct Workbench {
  static constexpr Index kRows = 48;
  static constexpr Index kColumns = 24;

  Workbench(Region& region, const Layer<Real>& layer)
      : width(kColumns * layer.kernels.lanes),
        left(region.rows<Real>(kRows, layer.chunk)),
        tile(region.rows<Real>(kRows, width)) {}

  Index width;
  Rows<Real> left;  // [kRows, slots]
  Rows<Real> tile;  // [kRows, width]
};

// One job's part of the gradients of W and b in `output = input * transpose(W) + b`. Chunks are added up in double
// precision, so the error does not grow with the number of rows.
template <class Real>
class WeightGradient {
 public:
  WeightGradient(Region& region, const Layer<Real>& layer, Index inputs, Index outputs)
      : layer_(layer),
        inputs_(inputs),
        outputs_(outputs),
        // A padded batch may have no chunk at all, and then nothing would write the zeros.
        direct_(layer.split.slices == 1 && layer.problem.batch <= layer.group && layer.problem.rows <= layer.chunk &&
                layer.problem.batch_kind != BatchKind::padded),
        packed_(region.rows<Real>(divide_up(inputs, lanes()), layer.chunk * lanes())),
        totals_(region.rows<double>(direct_ ? 0 : outputs, inputs)),
        bias_totals_(region.rows<double>(1, outputs).data) {}

  // Says where the results will go. Nothing is computed for a null one.
  void aim(void* weights, void* bias) {
    weights_ = weights;
    bias_ = bias;
  }
  [[nodiscard]] bool needs_inputs() const { return weights_ != nullptr; }

  void clear_totals(const Job& job) const {
    const Range outputs = job.share(outputs_, lanes());
    clear(bias_totals_, outputs);
    for (auto [row, end] = rows_of_totals(outputs); row < end; ++row) {
      clear(totals_[row], {0, inputs_});
    }
  }

  // The crew meets before take_inputs, and again before add_chunk.
  void take_inputs(const Job& job, Rows<const Real> inputs, Index slots) const {
    if (needs_inputs()) {
      const Range range = job.share(inputs_, lanes());
      layer_.kernels.native.pack({inputs[0] + range.first, inputs.stride, slots, range.size()}, columns(range));
    }
  }

  void add_chunk(const Job& job, Rows<const Real> d_outputs, Index slots, const Workbench<Real>& bench) const {
    const Kernels<Real>& kernels = layer_.kernels;
    job.share(outputs_, lanes()).for_each_piece(bench.kRows, [&](Range outputs) {
      const Rows<const Real> strip = d_outputs.from(0, outputs.first);
      if (bias_ != nullptr) {
        kernels.add_rows(strip, slots, outputs.size(), bias_totals_ + outputs.first);
      }
      if (needs_inputs()) {
        kernels.native.transpose({strip.data, strip.stride, slots, outputs.size()}, bench.left);
        Range{0, inputs_}.for_each_piece(bench.width, [&](Range inputs) {
          kernels.multiply({bench.left, outputs.size(), {}, bench.tile}, columns(inputs),
                           divide_up(inputs.size(), lanes()), slots);
          keep_tile(bench.tile, outputs, inputs);
        });
      }
    });
  }

  // Adds another job's totals to these. Each thread of a direction merges, and then stores, its own outputs.
  void merge(const Job& job, const WeightGradient& other) const {
    const auto add = [](const double* from, Range range, double* to) {
      std::transform(from + range.first, from + range.last, to + range.first, to + range.first, std::plus{});
    };
    const Range outputs = job.common_share(outputs_, lanes());
    add(other.bias_totals_, outputs, bias_totals_);
    for (auto [row, end] = rows_of_totals(outputs); row < end; ++row) {
      add(other.totals_[row], {0, inputs_}, totals_[row]);
    }
  }

  void store(const Job& job, const Workbench<Real>& bench) const {
    const auto round = [&](const double* totals, Range range, const Destination<Real>& result) {
      range.for_each_piece(bench.width, [&](Range piece) {
        std::copy_n(totals + piece.first, piece.size(), bench.tile[0]);
        result.store_from_start(0, piece, bench.tile[0]);
      });
    };
    const Range outputs = job.common_share(outputs_, lanes());
    round(bias_totals_, outputs, layer_.matrix(bias_, outputs_));
    for (auto [row, end] = rows_of_totals(outputs); row < end; ++row) {
      round(totals_[row], {0, inputs_}, layer_.matrix(weights_, inputs_).from(row, 0));
    }
  }

 private:
  [[nodiscard]] Index lanes() const { return layer_.kernels.lanes; }
  [[nodiscard]] Rows<Real> columns(Range inputs) const { return packed_.from(inputs.first / lanes(), 0); }
  [[nodiscard]] Range rows_of_totals(Range outputs) const { return needs_inputs() && !direct_ ? outputs : Range{}; }

  void keep_tile(Rows<const Real> tile, Range outputs, Range inputs) const {
    for (Index i = 0; i < outputs.size(); ++i) {
      if (direct_) {
        layer_.matrix(weights_, inputs_).store_from_start(outputs.first + i, inputs, tile[i]);
      } else {
        layer_.kernels.add_rows(tile.from(i, 0), 1, inputs.size(), totals_[outputs.first + i] + inputs.first);
      }
    }
  }

  const Layer<Real>& layer_;
  Index inputs_, outputs_;
  bool direct_;  // the call is one chunk, whose product is the gradient
  Rows<Real> packed_;
  Rows<double> totals_;  // [outputs, inputs]
  double* bias_totals_;
  void* weights_ = nullptr;
  void* bias_ = nullptr;
};

}  // namespace recurra::cpu

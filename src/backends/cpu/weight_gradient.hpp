#pragma once

#include <functional>

#include "backends/cpu/layer.hpp"
#include "backends/cpu/scratch.hpp"

namespace recurra::cpu {

// A thread's own room for a piece of a large product.
template <class Real>
struct Workbench {
  static constexpr Index kRows = 96;
  static constexpr Index kColumns = 12;

  Workbench(Region& region, const Layer<Real>& layer)
      : width(kColumns * layer.kernels.lanes),
        columns(region.rows<Real>(kColumns, layer.chunk * layer.kernels.lanes)),
        tile(region.rows<Real>(kRows, width)) {}

  Index width;
  Rows<Real> columns;  // kColumns of them, a chunk deep
  Rows<Real> tile;     // [kRows, width]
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
        transposed_(region.rows<Real>(inputs, layer.chunk)),
        totals_(region.rows<double>(inputs + 1, outputs)) {}

  // Says where the results will go. Nothing is computed for a null one.
  void aim(void* weights, void* bias) {
    weights_ = weights;
    bias_ = bias;
  }
  [[nodiscard]] bool needs_inputs() const { return weights_ != nullptr; }

  void clear_totals(const Job& job) const {
    for (Index i = needs_inputs() ? 0 : inputs_; i <= inputs_; ++i) {
      clear(totals_[i], job.share(outputs_, lanes()));
    }
  }

  // The crew meets before take_inputs, and again before add_chunk.
  void take_inputs(const Job& job, Rows<const Real> inputs, Index slots) const {
    if (needs_inputs()) {
      const Range range = job.share(inputs_, lanes());
      layer_.kernels.native.transpose({inputs[0] + range.first, inputs.stride, slots, range.size()},
                                      transposed_.from(range.first, 0));
    }
  }

  void add_chunk(const Job& job, Rows<const Real> d_outputs, Index slots, const Workbench<Real>& bench) const {
    const Kernels<Real>& kernels = layer_.kernels;
    job.share(outputs_, lanes()).for_each_piece(bench.width, [&](Range outputs) {
      const Rows<const Real> strip = d_outputs.from(0, outputs.first);
      if (bias_ != nullptr) {
        kernels.add_to_totals(strip, slots, outputs.size(), {totals_[inputs_] + outputs.first, 0});
      }
      if (needs_inputs()) {
        kernels.native.pack({strip.data, strip.stride, slots, outputs.size()}, bench.columns);
        Range{0, inputs_}.for_each_piece(bench.kRows, [&](Range inputs) {
          kernels.multiply({transposed_.from(inputs.first, 0), inputs.size(), {}, bench.tile}, bench.columns,
                           divide_up(outputs.size(), lanes()), slots);
          kernels.add_to_totals(bench.tile, inputs.size(), outputs.size(), totals_.from(inputs.first, outputs.first));
        });
      }
    });
  }

  // Adds another job's totals to these. Each thread of a direction merges, and then stores, its own outputs.
  void merge(const Job& job, const WeightGradient& other) const {
    const Range outputs = job.common_share(outputs_, lanes());
    for (Index i = needs_inputs() ? 0 : inputs_; i <= inputs_; ++i) {
      std::transform(totals_[i] + outputs.first, totals_[i] + outputs.last, other.totals_[i] + outputs.first,
                     totals_[i] + outputs.first, std::plus{});
    }
  }

  void store(const Job& job, const Workbench<Real>& bench) const {
    // Whole cache lines of totals are read, and both squares fit the tile.
    constexpr Index side = 16;
    const Rows<Real> rounded = bench.tile;
    const Rows<Real> turned = bench.tile.from(side, 0);
    const auto round = [&](Range inputs, Range outputs) {
      for (Index i = 0; i < inputs.size(); ++i) {
        std::copy_n(totals_[inputs.first + i] + outputs.first, outputs.size(), rounded[i]);
      }
    };
    job.common_share(outputs_, lanes()).for_each_piece(std::min(bench.width, 4 * side), [&](Range outputs) {
      round({inputs_, inputs_ + 1}, outputs);
      layer_.matrix(bias_, 0).from(0, outputs.first).store(0, {0, outputs.size()}, rounded[0]);
      Range{0, needs_inputs() ? inputs_ : 0}.for_each_piece(side, [&](Range inputs) {
        round(inputs, outputs);
        layer_.kernels.native.transpose({rounded.data, rounded.stride, inputs.size(), outputs.size()}, turned);
        const Destination<Real> corner = layer_.matrix(weights_, inputs_).from(outputs.first, inputs.first);
        for (Index j = 0; j < outputs.size(); ++j) {
          corner.store(j, {0, inputs.size()}, turned[j]);
        }
      });
    });
  }

 private:
  [[nodiscard]] Index lanes() const { return layer_.kernels.lanes; }

  const Layer<Real>& layer_;
  Index inputs_, outputs_;
  Rows<Real> transposed_;  // [inputs, slots]
  Rows<double> totals_;    // [inputs, outputs], then the bias
  void* weights_ = nullptr;
  void* bias_ = nullptr;
};

}  // namespace recurra::cpu

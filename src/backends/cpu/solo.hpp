#pragma once

#include "backends/cpu/weights.hpp"

namespace recurra::cpu {

template <class Real>
struct SoloBuffers {
  SoloBuffers(Region& region, const Layer<Real>& layer)
      : x(region.rows<Real>(layer.split.members * layer.chunk, layer.input)),
        prepared_x(
            region.rows<Real>(layer.split.members * layer.chunk, layer.prepared_size(layer.by_input, layer.input))),
        input_terms(region.rows<Real>(std::min(2, layer.split.members) * layer.chunk, terms(layer))),
        h(region.rows<Real>(layer.chunk + 1, layer.hidden)),
        c(region.rows<Real>(layer.chunk + 1, layer.hidden)),
        ahead(region.rows<Real>(1, terms(layer)).data) {}

  static Index terms(const Layer<Real>& layer) { return layer.cell.gates * layer.padded(layer.hidden); }

  Rows<Real> x, prepared_x;  // by member, then slot
  Rows<Real> input_terms;    // a chunk, or two that a crew fills by turns
  Rows<Real> h, c;           // before each step of a chunk, and after its last
  Real* ahead;
};

// One thread's part in the forward pass of a job with one sequence. The crew's first member runs the recurrence, while
// any others project the inputs of its next chunk.
template <class Real>
class SoloMember {
 public:
  SoloMember(const Layer<Real>& layer, const Job& job, const Weights& given, const LayerWeights<Real>& weights,
             const SoloBuffers<Real>& buffers, const ForwardTensors<Real>& tensors)
      : layer_(layer), job_(job), given_(given), weights_(weights), buffers_(buffers), tensors_(tensors) {}

  void run(const Group& group) const {
    const bool leads = job_.member == 0;
    const bool relays = job_.members > 1;
    if (leads) {
      start(group);
    }
    Index done = 0;
    for (Walk walk(group, Pass::forward, layer_.chunk); walk.next_chunk(); done += walk.slots()) {
      const Rows<Real> terms = buffers_.input_terms.from(relays ? done % (2 * layer_.chunk) : 0, 0);
      const Range all = {0, layer_.hidden};
      if (done == 0 || !relays) {
        project(walk, job_.share(layer_.hidden, layer_.kernels.lanes), terms);
      } else if (!leads) {
        project(walk, all.part(job_.member - 1, job_.members - 1, layer_.kernels.lanes), terms);
      }
      job_.meet();
      if (leads) {
        recur(walk, terms, done == 0, done + walk.slots() == group.length(0));
      }
    }
    if (leads) {
      tensors_.hn.store(group.sequence(0), {0, layer_.hidden}, buffers_.h[0]);
      tensors_.cn.store(group.sequence(0), {0, layer_.hidden}, buffers_.c[0]);
    }
  }

 private:
  void start(const Group& group) const {
    const Range units = {0, layer_.hidden};
    tensors_.h0.load(group.sequence(0), units, buffers_.h[0]);
    tensors_.c0.load(group.sequence(0), units, buffers_.c[0]);
    for (auto [time, end] = group.padding(0); time < end; ++time) {
      tensors_.y.zero(group.row(0, time), units);
      tensors_.cell_states.zero(group.row(0, time), units);
    }
  }

  void project(const Walk& walk, Range units, Rows<Real> terms) const {
    const Rows<Real> x = buffers_.x.from(job_.member * layer_.chunk, 0);
    for (Index slot = 0; slot < walk.slots(); ++slot) {
      tensors_.x.load(walk.rows()[slot], {0, layer_.input}, x[slot]);
    }
    const Rows<const Real> left =
        weights_.input.prepared(x, walk.slots(), buffers_.prepared_x.from(job_.member * layer_.chunk, 0));
    weights_.input.multiply(given_.input, left, walk.slots(), units, terms.from(0, units.first * layer_.cell.gates));
  }

  // Leaves the state in the first row.
  void recur(const Walk& walk, Rows<const Real> terms, bool starts, bool ends) const {
    const Range units = {0, layer_.hidden};
    layer_.kernels.solo({.steps = walk.slots(),
                         .hidden = layer_.hidden,
                         .starts = starts,
                         .ends = ends,
                         .clip = static_cast<Real>(layer_.problem.cell_clip),
                         .columns = weights_.recurrent.columns(),
                         .bias = weights_.recurrent.bias(),
                         .input = terms,
                         .h = buffers_.h,
                         .c = buffers_.c,
                         .ahead = buffers_.ahead,
                         .tensor_rows = walk.rows(),
                         .reserve = tensors_.reserve});
    for (Index slot = 0; slot < walk.slots(); ++slot) {
      tensors_.y.store(walk.rows()[slot], units, buffers_.h[slot + 1]);
      tensors_.cell_states.store(walk.rows()[slot], units, buffers_.c[slot + 1]);
    }
    std::copy_n(buffers_.h[walk.slots()], layer_.hidden, buffers_.h[0]);
    std::copy_n(buffers_.c[walk.slots()], layer_.hidden, buffers_.c[0]);
  }

  const Layer<Real>& layer_;
  Job job_;
  Weights given_;
  LayerWeights<Real> weights_;
  SoloBuffers<Real> buffers_;
  ForwardTensors<Real> tensors_;
};

}  // namespace recurra::cpu

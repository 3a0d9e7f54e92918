#include "backends/cpu/forward.hpp"

namespace recurra::cpu {
namespace {

// Columns of recurrent terms that go through the cell while they are still in the first-level cache. Every gate count
// and every tile width but one divides it. The fastest products take more, to repay the setting up of their tiles.
template <class Real>
Index strip_width(const Layer<Real>& layer) {
  return layer.by_state.speed > 4 ? 48 : 24;
}

}  // namespace

template <class Real>
struct Forward<Real>::JobBuffers {
  JobBuffers(Region& region, const Layer<Real>& layer)
      : x(region.rows<Real>(layer.chunk, layer.input)),
        prepared_x(region.rows<Real>(layer.chunk, layer.prepared_size(layer.by_input, layer.input))),
        input_terms(region.rows<Real>(layer.chunk, layer.cell.gates * layer.padded(layer.hidden))),
        strips(region.rows<Real>(layer.split.members * layer.group, strip_width(layer) * layer.kernels.lanes)),
        prepared(region.rows<Real>(layer.split.members * layer.group,
                                   std::max(layer.prepared_size(layer.by_state, layer.state),
                                            layer.prepared_size(layer.by_projection, layer.hidden)))),
        h(region.rows<Real>(layer.group, layer.state)),
        next_h(region.rows<Real>(layer.group, layer.state)),
        c(region.rows<Real>(layer.group, layer.hidden)),
        unprojected(region.rows<Real>(layer.projects() ? layer.group : 0, layer.hidden)),
        reset_h(region.rows<Real>(layer.resets_first() ? layer.group : 0, layer.hidden)) {}

  Rows<Real> x, prepared_x, input_terms;  // by slot
  Rows<Real> strips, prepared;            // by member, then sequence
  Rows<Real> h, next_h, c, unprojected, reset_h;
};

// One thread's work on one job. It writes only its own units, and its own columns of h.
template <class Real>
class Forward<Real>::Member {
 public:
  Member(const Forward& pass, void* scratch, const Job& job, const Inputs& inputs, const Outputs& outputs)
      : layer_(pass.layer_),
        job_(job),
        units_(job.share(layer_.hidden, layer_.kernels.lanes)),
        columns_(job.share(layer_.state, layer_.kernels.lanes)),
        given_(inputs.weights[job.direction]),
        weights_(pass.weights_of(scratch, job.direction)),
        buffers_(pass.buffers_.at(scratch, job.index)),
        tensors_(layer_, inputs, outputs, job.direction) {}

  void run(const Group& group) {
    start(group);
    for (Walk walk(group, Pass::forward, layer_.chunk); walk.next_chunk();) {
      project_inputs(walk);
      for (const Walk::Step& step : walk.steps()) {
        run_cells(walk, step);
        if (layer_.projects()) {
          project_outputs(walk, step);
        }
        std::swap(buffers_.h, buffers_.next_h);
        finish(group, walk, step);
        job_.meet();
      }
    }
  }

 private:
  void start(const Group& group) {
    for (Index i = 0; i < group.size(); ++i) {
      tensors_.h0.load(group.sequence(i), columns_, buffers_.h[i]);
      tensors_.c0.load(group.sequence(i), units_, buffers_.c[i]);
      if (group.length(i) == 0) {
        store_final_state(group, i);
      } else if (group.starts_afresh(i, group.first_time(i))) {
        clear_state(i);
      }
      // In reverse, a short sequence joins after any number of swaps.
      std::copy_n(buffers_.h[i] + columns_.first, columns_.size(), buffers_.next_h[i] + columns_.first);

      for (auto [time, end] = group.padding(i); time < end; ++time) {
        tensors_.y.zero(group.row(i, time), columns_);
        tensors_.cell_states.zero(group.row(i, time), units_);
      }
    }
  }

  void project_inputs(const Walk& walk) const {
    const Range slots = job_.share(walk.slots());
    for (Index slot = slots.first; slot < slots.last; ++slot) {
      tensors_.x.load(walk.rows()[slot], {0, layer_.input}, buffers_.x[slot]);
    }
    const Rows<const Real> x = weights_.input.prepared(buffers_.x.from(slots.first, 0), slots.size(),
                                                       buffers_.prepared_x.from(slots.first, 0));
    job_.meet();
    weights_.input.multiply(given_.input, x.from(-slots.first, 0), walk.slots(), units_, input_terms(0, units_));
  }

  void run_cells(const Walk& walk, const Walk::Step& step) const {
    const Rows<Real> h = layer_.projects() ? buffers_.unprojected : buffers_.next_h;
    if (layer_.variant == nullptr) {
      const auto cell = layer_.by_state.prepare == nullptr ? layer_.kernels.forward : layer_.kernels.rough_forward;
      return sweep(walk, step, weights_.recurrent, buffers_.h, cell, h);
    }
    const auto in_turn = [&](const auto& first, const auto& candidate) {
      sweep(walk, step, weights_.recurrent, buffers_.h, first, layer_.resets_first() ? buffers_.reset_h : h);
      if (layer_.resets_first()) {
        job_.meet();
        sweep(walk, step, weights_.candidate, buffers_.reset_h, candidate, h);
      }
    };
    if constexpr (std::is_same_v<Real, float>) {  // as every Model is
      if (const auto& cells = layer_.variant->by_direction[job_.direction]; cells.empty()) {
        in_turn(layer_.variant->compiled.forward, layer_.variant->compiled.candidate);
      } else {
        in_turn(cells.front(), cells.back());
      }
    }
  }

  // Takes the product of `left` and `weights` through `cell`, which writes `h`.
  template <class Cell>
  void sweep(const Walk& walk, const Walk::Step& step, const ForwardWeights<Real>& weights, Rows<const Real> left,
             const Cell& cell, Rows<Real> h) const {
    const Rows<Real> strip = own(buffers_.strips);
    left = weights.prepared(left, step.alive, own(buffers_.prepared));
    const Index most = strip_width(layer_) / layer_.cell.gates * layer_.kernels.lanes;
    const Index strips = divide_up(units_.size(), most);
    for (Index i = 0; i < strips; ++i) {
      // To and fro, so that a step starts with the weights that are still cached.
      const Index first = units_.first + (step.time % 2 == 0 ? i : strips - 1 - i) * most;
      const Range units = {first, std::min(first + most, units_.last)};
      weights.multiply(given_.recurrent, left, step.alive, units, strip);
      cell(layer_.cell_range(walk, step, units),
           {.input = input_terms(step.slot, units),
            .recurrent = strip,
            .previous_h = layer_.projects() ? h : buffers_.h,  // an LSTM ignores it
            .h = h,
            .c = buffers_.c,
            .reserve = tensors_.reserve,
            .peepholes = weights_.peepholes});
    }
  }

  void project_outputs(const Walk& walk, const Walk::Step& step) const {
    for (Index i = 0; i < step.alive && tensors_.reserve.data != nullptr; ++i) {
      Real* kept = tensors_.reserve[walk.rows()[step.slot + i]] + layer_.cell.saved * layer_.hidden;
      std::copy_n(buffers_.unprojected[i] + units_.first, units_.size(), kept + units_.first);
    }
    job_.meet();
    const Rows<const Real> left =
        weights_.projection.prepared(buffers_.unprojected, step.alive, own(buffers_.prepared));
    weights_.projection.multiply(given_.projection, left, step.alive, columns_,
                                 buffers_.next_h.from(0, columns_.first));
  }

  void finish(const Group& group, const Walk& walk, const Walk::Step& step) const {
    for (Index i = 0; i < step.alive; ++i) {
      const Index row = walk.rows()[step.slot + i];
      tensors_.y.store(row, columns_, buffers_.h[i]);
      tensors_.cell_states.store(row, units_, buffers_.c[i]);
      if (step.time == group.last_time(i)) {
        store_final_state(group, i);
      } else if (group.starts_afresh(i, group.next(step.time))) {
        clear_state(i);
      }
    }
  }

  void store_final_state(const Group& group, Index i) const {
    tensors_.hn.store(group.sequence(i), columns_, buffers_.h[i]);
    tensors_.cn.store(group.sequence(i), units_, buffers_.c[i]);
  }

  void clear_state(Index i) const {
    clear(buffers_.h[i], columns_);
    clear(buffers_.c[i], units_);
  }

  [[nodiscard]] Rows<Real> own(Rows<Real> by_member) const { return by_member.from(job_.member * layer_.group, 0); }
  [[nodiscard]] Rows<Real> input_terms(Index slot, Range units) const {
    return buffers_.input_terms.from(slot, units.first * layer_.cell.gates);
  }

  const Layer<Real>& layer_;
  Job job_;
  Range units_, columns_;
  Weights given_;
  LayerWeights<Real> weights_;
  JobBuffers buffers_;
  ForwardTensors<Real> tensors_;
};

template <class Real>
Forward<Real>::Forward(const Problem& problem, Index layer, const Kernels<Real>& kernels,
                       std::optional<Prepacked<Real>> prepacked)
    : layer_(problem, layer, Pass::forward, kernels, prepacked),
      crews_(arena_, layer_.split, problem.threads),
      weight_sets_(prepacked || layer_.split.crews > 1 ? problem.directions() : 1),
      weights_(weights_arena_, weight_sets_, layer_),
      buffers_(arena_, layer_.split.solo ? 0 : layer_.split.jobs(), layer_),
      solo_buffers_(arena_, layer_.split.solo ? layer_.split.jobs() : 0, layer_) {}

template <class Real>
void Forward<Real>::run(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  const auto pack = [&](const Job& job) {
    weights_of(call.scratch, job.direction)
        .pack(inputs.weights[job.direction], job.common_share(layer_.hidden, layer_.kernels.lanes),
              job.common_share(layer_.problem.projection, layer_.kernels.lanes));
  };
  const auto recur = [&](const Job& job) {
    const auto serve = [&](auto member) {
      for_each_group(inputs, static_cast<const Index*>(call.tables), job, layer_.problem.runs_reversed(job.direction),
                     [&](const Group& group) { member.run(group); });
    };
    if (layer_.split.solo) {
      serve(SoloMember<Real>(layer_, job, inputs.weights[job.direction], weights_of(call.scratch, job.direction),
                             solo_buffers_.at(call.scratch, job.index), {layer_, inputs, outputs, job.direction}));
    } else {
      serve(Member(*this, call.scratch, job, inputs, outputs));
    }
  };
  if (layer_.prepacked) {
    crews_.run(call.scratch, recur);
  } else if (layer_.split.slices == 1) {
    crews_.run(call.scratch, [&](const Job& job) {
      job.meet();  // the weights of the crew's last job may lie in the same place
      pack(job);
      job.meet();
      recur(job);
    });
  } else {
    crews_.run(call.scratch, pack, recur);
  }
}

template <>
void Forward<float>::prepack(int direction, const Weights& given, const WeightsOf<Coding>& codings,
                             const void* peepholes) const {
  const LayerWeights<float> packed = weights_of(nullptr, direction);
  packed.input.prepack(given.input, codings.input, given.input_bias);
  packed.recurrent.prepack(given.recurrent, codings.recurrent, given.recurrent_bias);
  packed.candidate.prepack(given.recurrent, codings.recurrent, given.recurrent_bias, 2 * layer_.hidden);
  packed.projection.prepack(given.projection, codings.projection, nullptr);
  for (int gate = 0; layer_.has_peepholes() && gate < 3; ++gate) {
    layer_.matrix(peepholes, layer_.hidden).load(gate, {0, layer_.hidden}, packed.peepholes[gate]);
  }
}

template <class Real>
LayerWeights<Real> Forward<Real>::weights_of(void* scratch, int direction) const {
  return weights_.at(layer_.prepacked ? layer_.prepacked->memory : advance(scratch, arena_.size()),
                     std::min(direction, weight_sets_ - 1));
}

template class Forward<float>;
template class Forward<double>;

}  // namespace recurra::cpu

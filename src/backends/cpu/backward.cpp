#include "backends/cpu/backward.hpp"

#include "backends/cpu/weights.hpp"

namespace recurra::cpu {

template <class Real>
struct Backward<Real>::DirectionWeights {
  DirectionWeights(Region& region, const Layer<Real>& layer)
      : input(region, layer, layer.by_input, layer.cell.gates * layer.hidden, layer.input),
        recurrent(region, layer, layer.by_state, layer.cell.gates * layer.hidden, layer.state),
        projection(region, layer, layer.by_projection, layer.problem.projection, layer.projects() ? layer.hidden : 0) {}

  BackwardWeights<Real> input, recurrent, projection;
};

template <class Real>
struct Backward<Real>::JobBuffers {
  JobBuffers(Region& region, const Layer<Real>& layer)
      : x(region.rows<Real>(layer.chunk, layer.input)),
        previous_h(region.rows<Real>(layer.chunk, layer.state)),
        unprojected(region.rows<Real>(layer.projects() ? layer.chunk : 0, layer.hidden)),
        d_input(region.rows<Real>(layer.chunk, layer.cell.gates * layer.hidden)),
        d_recurrent(layer.cell.summed == layer.cell.gates
                        ? d_input
                        : region.rows<Real>(layer.chunk, layer.cell.gates * layer.hidden)),
        d_projected(region.rows<Real>(layer.projects() ? layer.chunk : 0, layer.state)),
        dh(region.rows<Real>(layer.group, layer.state)),
        dc(region.rows<Real>(layer.group, layer.hidden)),
        d_unprojected(region.rows<Real>(layer.projects() ? layer.group : 0, layer.hidden)),
        weights{{{region, layer, layer.by_input, layer.input, layer.cell.gates * layer.hidden},
                 {region, layer, layer.by_state, layer.state, layer.cell.gates * layer.hidden},
                 {region, layer, layer.by_projection, layer.projects() ? layer.hidden : 0, layer.problem.projection}}} {
  }

  void aim(const WeightGradients& results) {
    weights[kInput].aim(results.input, results.input_bias);
    weights[kRecurrent].aim(results.recurrent, results.recurrent_bias);
    weights[kProjection].aim(results.projection, nullptr);
  }

  enum { kInput, kRecurrent, kProjection };

  Rows<Real> x, previous_h, unprojected, d_input, d_recurrent, d_projected;  // by slot
  Rows<Real> dh, dc, d_unprojected;                                          // by sequence
  std::array<WeightGradient<Real>, 3> weights;
};

// One thread's work on one job. It carries the gradients of its own units, and of its own columns of h.
template <class Real>
class Backward<Real>::Member {
 public:
  Member(const Backward& pass, void* scratch, const Job& job, const Inputs& inputs, const Gradients& gradients)
      : layer_(pass.layer_),
        job_(job),
        units_(job.share(layer_.hidden, layer_.kernels.lanes)),
        columns_(job.share(layer_.state, layer_.kernels.lanes)),
        features_(job.share(layer_.input, layer_.kernels.lanes)),
        given_(inputs.weights[job.direction]),
        weights_(pass.weights_.at(scratch, job.direction)),
        buffers_(pass.buffers_.at(scratch, job.index)),
        bench_(pass.workbench(scratch, job)),
        x_(layer_.matrix(inputs.x, layer_.input)),
        h0_(layer_.by_sequence(inputs.h0, layer_.state, job.direction)),
        y_(layer_.by_step(gradients.y, layer_.state, job.direction)),
        dy_(layer_.by_step(gradients.dy, layer_.state, job.direction)),
        dcell_states_(layer_.by_step(gradients.dcell_states, layer_.hidden, job.direction)),
        dhn_(layer_.by_sequence(gradients.dhn, layer_.state, job.direction)),
        dcn_(layer_.by_sequence(gradients.dcn, layer_.hidden, job.direction)),
        dx_(layer_.matrix(
            job.direction == 0 || gradients.dx == nullptr ? gradients.dx : advance(scratch, pass.reverse_dx_),
            layer_.input)),
        dh0_(layer_.by_sequence(gradients.dh0, layer_.state, job.direction)),
        dc0_(layer_.by_sequence(gradients.dc0, layer_.hidden, job.direction)),
        reserve_(layer_.reserve_of(static_cast<const Real*>(gradients.reserve), job.direction)) {
    buffers_.aim(gradients.weights[job.direction]);
    for (const WeightGradient<Real>& gradient : buffers_.weights) {
      gradient.start(job);
    }
  }

  void run(const Group& group) {
    auto& [input, recurrent, projection] = buffers_.weights;
    start(group);
    for (Walk walk(group, Pass::backward, layer_.chunk); walk.next_chunk();) {
      gather(group, walk);
      job_.meet();
      input.take_inputs(job_, buffers_.x, walk.slots());
      recurrent.take_inputs(job_, buffers_.previous_h, walk.slots());
      projection.take_inputs(job_, buffers_.unprojected, walk.slots());

      for (const Walk::Step& step : walk.steps()) {
        add_output_gradients(walk, step);
        if (layer_.projects()) {
          undo_projection(step);
        }
        run_cells(walk, step);
        job_.meet();
        pass_back(group, step);
      }

      store_dx(walk);
      input.add_chunk(job_, buffers_.d_input, walk.slots(), bench_);
      recurrent.add_chunk(job_, buffers_.d_recurrent, walk.slots(), bench_);
      projection.add_chunk(job_, buffers_.d_projected, walk.slots(), bench_);
    }
  }

  void finish() const {
    for (const WeightGradient<Real>& gradient : buffers_.weights) {
      gradient.finish(job_);
    }
  }

 private:
  void start(const Group& group) const {
    for (Index i = 0; i < group.size(); ++i) {
      dhn_.load(group.sequence(i), columns_, buffers_.dh[i]);
      dcn_.load(group.sequence(i), units_, buffers_.dc[i]);
      if (group.length(i) == 0) {
        store_initial_gradients(group, i);
      }
      for (auto [time, end] = group.padding(i); time < end; ++time) {
        dx_.zero(group.row(i, time), features_);
      }
    }
  }

  // Collects what forward multiplied by each weight matrix.
  void gather(const Group& group, const Walk& walk) const {
    for (const Walk::Step& step : walk.steps()) {
      for (Index i = 0; i < step.alive; ++i) {
        const Index slot = step.slot + i;
        if (group.starts_afresh(i, step.time)) {
          clear(buffers_.previous_h[slot], columns_);
        } else if (step.time == group.first_time(i)) {
          h0_.load(group.sequence(i), columns_, buffers_.previous_h[slot]);
        } else {
          y_.load(group.row(i, group.previous(step.time)), columns_, buffers_.previous_h[slot]);
        }
        if (buffers_.weights[JobBuffers::kInput].needs_inputs()) {
          x_.load(walk.rows()[slot], features_, buffers_.x[slot]);
        }
        if (layer_.projects()) {
          const Real* kept = reserve_[walk.rows()[slot]] + layer_.cell.saved * layer_.hidden;
          std::copy_n(kept + units_.first, units_.size(), buffers_.unprojected[slot] + units_.first);
        }
      }
    }
  }

  void add_output_gradients(const Walk& walk, const Walk::Step& step) const {
    for (Index i = 0; i < step.alive; ++i) {
      dy_.add_to(walk.rows()[step.slot + i], columns_, buffers_.dh[i]);
      dcell_states_.add_to(walk.rows()[step.slot + i], units_, buffers_.dc[i]);
    }
  }

  void undo_projection(const Walk::Step& step) const {
    const Rows<Real> d_projected = buffers_.d_projected.from(step.slot, 0);
    for (Index i = 0; i < step.alive; ++i) {
      std::copy_n(buffers_.dh[i] + columns_.first, columns_.size(), d_projected[i] + columns_.first);
    }
    job_.meet();
    const Rows<const Real> left = weights_.projection.prepared(d_projected, step.alive, bench_.prepared);
    weights_.projection.multiply(given_.projection,
                                 {left, step.alive, {}, buffers_.d_unprojected.from(0, units_.first)}, units_);
  }

  void run_cells(const Walk& walk, const Walk::Step& step) const {
    const bool projects = layer_.projects();
    layer_.kernels.backward(layer_.cell_range(walk, step, units_),
                            {.reserve = reserve_,
                             .previous_h = projects ? buffers_.d_unprojected
                                                    : buffers_.previous_h.from(step.slot, 0),  // an LSTM ignores it
                             .dh = projects ? buffers_.d_unprojected : buffers_.dh,
                             .dc = buffers_.dc,
                             .d_input = buffers_.d_input.from(step.slot, 0),
                             .d_recurrent = buffers_.d_recurrent.from(step.slot, 0)});
  }

  void pass_back(const Group& group, const Walk::Step& step) const {
    const Rows<Real> dh = buffers_.dh.from(0, columns_.first);
    const Rows<const Real> left =
        weights_.recurrent.prepared(buffers_.d_recurrent.from(step.slot, 0), step.alive, bench_.prepared);
    weights_.recurrent.multiply(given_.recurrent, {left, step.alive, layer_.projects() ? Rows<Real>{} : dh, dh},
                                columns_);
    for (Index i = 0; i < step.alive; ++i) {
      if (group.starts_afresh(i, step.time)) {
        clear(buffers_.dh[i], columns_);
        clear(buffers_.dc[i], units_);
      }
      if (step.time == group.first_time(i)) {
        store_initial_gradients(group, i);
      }
    }
  }

  void store_initial_gradients(const Group& group, Index i) const {
    dh0_.store(group.sequence(i), columns_, buffers_.dh[i]);
    dc0_.store(group.sequence(i), units_, buffers_.dc[i]);
  }

  void store_dx(const Walk& walk) const {
    if (!dx_.present()) {
      return;
    }
    const Rows<const Real> left = weights_.input.prepared(buffers_.d_input, walk.slots(), bench_.prepared);
    features_.for_each_piece(bench_.width, [&](Range features) {
      Range{0, walk.slots()}.for_each_piece(bench_.rows, [&](Range slots) {
        weights_.input.multiply(given_.input, {left.from(slots.first, 0), slots.size(), {}, bench_.tile}, features);
        for (Index i = 0; i < slots.size(); ++i) {
          dx_.store_from_start(walk.rows()[slots.first + i], features, bench_.tile[i]);
        }
      });
    });
  }

  const Layer<Real>& layer_;
  Job job_;
  Range units_, columns_, features_;
  Weights given_;
  DirectionWeights weights_;
  JobBuffers buffers_;
  Workbench<Real> bench_;
  Source<Real> x_, h0_, y_, dy_, dcell_states_, dhn_, dcn_;
  Destination<Real> dx_, dh0_, dc0_;
  Rows<const Real> reserve_;
};

template <class Real>
Backward<Real>::Backward(const Problem& problem, Index layer, const Kernels<Real>& kernels)
    : layer_(problem, layer, Pass::backward, kernels),
      crews_(arena_, layer_.split, problem.threads),
      weights_(arena_, problem.directions(), layer_),
      buffers_(arena_, layer_.split.jobs(), layer_),
      workbenches_(arena_, layer_.split.jobs() * layer_.split.members, layer_),
      reverse_dx_(arena_.take((problem.directions() - 1) * problem.rows * layer_.input * kernels.stored.bytes)) {}

template <class Real>
void Backward<Real>::run(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  const auto pack = [&](const Job& job) {
    const DirectionWeights packed = weights_.at(call.scratch, job.direction);
    const Weights& given = inputs.weights[job.direction];
    if (gradients.dx != nullptr) {
      packed.input.pack(given.input, job);
    }
    packed.recurrent.pack(given.recurrent, job);
    packed.projection.pack(given.projection, job);
  };
  const auto recur = [&](const Job& job) {
    Member member(*this, call.scratch, job, inputs, gradients);
    for_each_group(inputs, static_cast<const Index*>(call.tables), job, layer_.problem.runs_reversed(job.direction),
                   [&](const Group& group) { member.run(group); });
    member.finish();
  };
  const auto combine = [&](const Job& job) {
    store_weight_gradients(call.scratch, job, gradients.weights[job.direction]);
    if (layer_.split.directions == 2 && gradients.dx != nullptr) {
      add_reverse_dx(call.scratch, job, gradients.dx);
    }
  };
  crews_.run(call.scratch, pack, recur, combine);
}

template <class Real>
Workbench<Real> Backward<Real>::workbench(void* scratch, const Job& job) const {
  return workbenches_.at(scratch, job.index * layer_.split.members + job.member);
}

template <class Real>
void Backward<Real>::store_weight_gradients(void* scratch, const Job& job, const WeightGradients& results) const {
  const int first_job = job.index - job.slice;
  JobBuffers sums = buffers_.at(scratch, first_job);
  sums.aim(results);
  for (std::size_t matrix = 0; matrix < sums.weights.size(); ++matrix) {
    for (int slice = 1; slice < job.slices; ++slice) {
      sums.weights[matrix].merge(job, buffers_.at(scratch, first_job + slice).weights[matrix]);
    }
    sums.weights[matrix].store(job, workbench(scratch, job));
  }
}

template <class Real>
void Backward<Real>::add_reverse_dx(void* scratch, const Job& job, void* dx) const {
  const Workbench<Real> bench = workbench(scratch, job);
  const Range elements = job.share(layer_.problem.rows * layer_.input).part(job.index, layer_.split.jobs());
  elements.for_each_piece(bench.width, [&](Range piece) {
    const Destination<Real> sum = layer_.matrix(dx, 0).from(0, piece.first);
    const Range all = {0, piece.size()};
    sum.load(0, all, bench.tile[0]);
    layer_.matrix(advance(scratch, reverse_dx_), 0).from(0, piece.first).add_to(0, all, bench.tile[0]);
    sum.store(0, all, bench.tile[0]);
  });
}

template class Backward<float>;
template class Backward<double>;

}  // namespace recurra::cpu

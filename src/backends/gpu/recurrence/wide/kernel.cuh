// For large batches on Hopper: all steps in one launch of a GEMM, whose cells run on its accumulators.
#pragma once

#include "backends/gpu/recurrence/backward_unit.cuh"
#include "backends/gpu/recurrence/forward_unit.cuh"
#include "backends/gpu/recurrence/wide/sequence.cuh"

namespace recurra::gpu::wide {

template <Tiling S>
using Style = ResidentStyle<FastMath, S.hidden, 0, S.saves>;

// Calls function(half, vector) for all of a thread's.
template <int kVectors, class Function>
RECURRA_INLINE void for_each_vector(Function function) {
  RECURRA_UNROLL
  for (int i = 0; i < 2 * kVectors; ++i) function(i / kVectors, i % kVectors);
}

// Runs a step's cells by compute(half, vector, outputs), which also writes the next operand. The team waits for that
// and not for the rows, so as many of their stores as registers allow come after it is published.
template <class Own, class SomeProduct, class Compute>
RECURRA_INLINE void run_cells(const Own (&sequences)[2], const typename Own::Stop (&stops)[2],
                              const SomeProduct& product, Compute compute) {
  constexpr int count = 2 * Own::kVectors;
  constexpr int first_late = greatest(0, count - 72 / static_cast<int>(sizeof(typename Own::Outputs) / 4));
  typename Own::Outputs outputs[count];
  typename Own::Targets targets;
  const auto write = [&](int i) {
    const int half = i / Own::kVectors;
    if (i % Own::kVectors == 0) targets = sequences[half].targets(stops[half].position.row, false);
    Own::write(targets, i % Own::kVectors, outputs[i]);
  };
  RECURRA_UNROLL
  for (int i = 0; i < count; ++i) {
    compute(i / Own::kVectors, i % Own::kVectors, outputs[i]);
    if (i < first_late) write(i);
  }
  product.publish();
  RECURRA_UNROLL
  for (int i = first_late; i < count; ++i) write(i);
}

// The sums start as the input terms and the biases, which are read while the operand is on its way. So a sequence that
// is about to be reset publishes zeros.
template <class Cell, class T, Tiling S, bool kAligned>
class ForwardSteps {
 public:
  using Unit = ForwardUnit<Cell, T, Style<S>>;

  RECURRA_INLINE static void prepare(const ForwardRecurrence& arguments, const Product<T, S>& product) {
    if (thread_index() >= S.units) return;
    const Unit unit(arguments, plane_index(), product.rank() * S.units + thread_index());
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      product.biases()[g * S.units + thread_index()] = unit.input_bias(g);
      product.biases()[(Cell::gates + g) * S.units + thread_index()] = unit.recurrent_bias(g);
    }
  }

  RECURRA_INLINE ForwardSteps(const ForwardRecurrence& arguments, const Product<T, S>& product)
      : product_(product), sequences_{{arguments, 0}, {arguments, 1}} {}

  RECURRA_INLINE void run(unsigned steps) {
    Stop next[2] = {sequences_[0].stop_at(0), sequences_[1].stop_at(0)};
    for_each_vector<kVectors>([&](int half, int vector) { write_operand(0, next[half], half, vector); });
    product_.publish();
    RECURRA_NO_UNROLL
    for (unsigned turn = 0; turn < steps; ++turn) {
      const Stop stops[2] = {next[0], next[1]};
      typename Own::Inputs terms[2][kVectors];
      const typename Own::Sources sources[2] = {sequences_[0].sources(stops[0]), sequences_[1].sources(stops[1])};
      for_each_vector<kVectors>([&](int half, int vector) { Own::read(sources[half], vector, terms[half][vector]); });
      next[0] = sequences_[0].stop_at(turn + 1);
      next[1] = sequences_[1].stop_at(turn + 1);
      Sums sums;
      for_each_vector<kVectors>([&](int half, int vector) { begin_sums(sums, terms[half][vector], half, vector); });
      product_.add_to(sums);
      run_cells(sequences_, stops, product_, [&](int half, int vector, typename Own::Outputs& outputs) {
        activate(sums, terms[half][vector], stops[half], half, vector, outputs);
        write_operand(turn + 1, next[half], half, vector);
      });
    }
    sequences_[0].end();
    sequences_[1].end();
  }

 private:
  using Own = Sequence<Unit, S, kAligned>;
  using Stop = typename Own::Stop;
  using Vector = typename Own::Vector;
  using Sums = typename Product<T, S>::Sums;
  static constexpr int kWidth = Own::kWidth;
  static constexpr int kVectors = Own::kVectors;

  [[nodiscard]] RECURRA_INLINE Bundle<float, least(kWidth, 4)> biases(int band, int cell) const {
    return Bundle<float, least(kWidth, 4)>::at(product_.biases() + band * S.units + Own::in_block(cell));
  }
  [[nodiscard]] RECURRA_INLINE float bias(int band, int cell) const {
    return biases(band, cell - cell % least(kWidth, 4))[cell % least(kWidth, 4)];
  }

  RECURRA_INLINE void begin_sums(Sums& sums, const typename Own::Inputs& terms, int half, int vector) const {
    RECURRA_UNROLL
    for (int i = 0; i < Cell::gates * kWidth; ++i) {
      const int g = i / kWidth, cell = vector * kWidth + i % kWidth;
      sums[product_.index_of(g, half, cell)] =
          g < Cell::summed ? terms[g][i % kWidth] + bias(g, cell) : bias(Cell::gates + g, cell);
    }
  }

  RECURRA_INLINE void activate(const Sums& sums, const typename Own::Inputs& terms, const Stop& stop, int half,
                               int vector, typename Own::Outputs& outputs) {
    Own& sequence = sequences_[half];
    typename Unit::Step steps[kWidth];
    RECURRA_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const int cell = vector * kWidth + i;
      math::Gates<Cell, float> input, recurrent;
      RECURRA_UNROLL
      for (int g = 0; g < Cell::gates; ++g) {
        input[g] = g < Cell::summed ? -0.0F : terms[g][i] + bias(g, cell);
        recurrent[g] = sums[product_.index_of(g, half, cell)];
      }
      steps[i] = sequence.unit(cell).activate(sequence.states[cell], Own::has(vector) ? stop.entry : Entry::none, input,
                                              recurrent);
    }
    Own::gather(steps, outputs);
  }

  RECURRA_INLINE void write_operand(unsigned turn, const Stop& stop, int half, int vector) const {
    const Own& sequence = sequences_[half];
    Vector::of([&](int i) {
      return stop.entry == Entry::reset ? 0 : as_operand<T>(sequence.states[vector * kWidth + i][0]);
    }).put(product_.operand_of(turn, sequence.in_tile(), 0, vector));
  }

  Product<T, S> product_;
  Own sequences_[2];
};

// A step's inputs are brought to the cache during the product before it, and read while its sums are on their way.
template <class Cell, class T, Tiling S, bool kAligned>
class BackwardSteps {
 public:
  using Unit = BackwardUnit<Cell, T, Style<S>>;

  RECURRA_INLINE static void prepare(const BackwardRecurrence& /*arguments*/, const Product<T, S>& /*product*/) {}

  RECURRA_INLINE BackwardSteps(const BackwardRecurrence& arguments, const Product<T, S>& product)
      : arguments_(arguments), product_(product), sequences_{{arguments, 0}, {arguments, 1}} {}

  RECURRA_INLINE void run(unsigned steps) {
    Stop stops[2] = {sequences_[0].stop_at(0), sequences_[1].stop_at(0)};
    typename Own::Inputs inputs[2 * kVectors];
    typename Own::Sources sources;
    const auto read = [&](int i) {
      if (i % kVectors == 0) sources = sequences_[i / kVectors].sources(stops[i / kVectors]);
      Own::read(sources, i % kVectors, inputs[i]);
    };
    const auto read_early = [&] {
      RECURRA_UNROLL
      for (int i = 0; i < kAhead; ++i) read(i);
    };
    read_early();
    RECURRA_NO_UNROLL
    for (unsigned turn = 0; turn < steps; ++turn) {
      run_cells(sequences_, stops, product_, [&](int half, int vector, typename Own::Outputs& outputs) {
        const int i = half * kVectors + vector;
        differentiate(turn, inputs[i], stops[half], half, vector, outputs);
        if (i + kAhead < 2 * kVectors) read(i + kAhead);
      });
      RECURRA_UNROLL
      for (int half = 0; half < 2; ++half) {
        stops[half] = sequences_[half].stop_at(turn + 1);
        Own::prefetch(sequences_[half].sources(stops[half]));
      }
      typename Product<T, S>::Sums sums = {};
      product_.add_to(sums);
      typename Product<T, S>::Band own;
      product_.send(turn, sums, own);
      read_early();
      product_.receive(turn, own);
      RECURRA_UNROLL
      for (int i = 0; i < 2 * S.cells(); ++i)
        sequences_[i % 2].states[i / 2][0] += own[product_.index_of(0, i % 2, i / 2)];
    }
    sequences_[0].end();
    sequences_[1].end();
    const int part = (block_index() / S.blocks() + arguments_.first_tile) * S.sequences() / 2 + thread_index() / 4;
    RECURRA_UNROLL
    for (int cell = 0; cell < S.cells(); ++cell) {
      if (Own::has(cell / kWidth)) dbias_[cell].flush(arguments_, sequences_[0].unit(cell), part, 0);
    }
  }

 private:
  using Own = Sequence<Unit, S, kAligned>;
  using Stop = typename Own::Stop;
  using Vector = typename Own::Vector;
  static constexpr int kWidth = Own::kWidth;
  static constexpr int kVectors = Own::kVectors;
  // The vectors whose inputs are in registers at once.
  static constexpr int kAhead =
      greatest(1, least(kAligned ? 2 * kVectors : 1, 48 / (Unit::input_slots * Vector::kWords)));

  RECURRA_INLINE void differentiate(unsigned turn, const typename Own::Inputs& stored, const Stop& stop, int half,
                                    int vector, typename Own::Outputs& outputs) {
    Own& sequence = sequences_[half];
    const Entry entry = Own::has(vector) ? stop.entry : Entry::none;
    typename Unit::Step steps[kWidth];
    RECURRA_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const int cell = vector * kWidth + i;
      typename Unit::Inputs inputs;
      RECURRA_UNROLL
      for (int slot = 0; slot < Unit::input_slots; ++slot) inputs[slot] = stored[slot][i];
      const Unit unit = sequence.unit(cell);
      steps[i] = unit.backward(sequence.states[cell], entry, inputs, unit.dh(sequence.states[cell], entry, inputs));
      dbias_[cell].add(steps[i]);
    }
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      Vector::of([&](int i) {
        return as_operand<T>(steps[i].operand[g]);
      }).put(product_.operand_of(turn, sequence.in_tile(), g, vector));
    }
    Own::gather(steps, outputs);
  }

  const BackwardRecurrence& arguments_;
  Product<T, S> product_;
  Own sequences_[2];
  BiasSums<Unit> dbias_[S.cells()];
};

// One thread of the last group of warps fetches, and the other groups compute.
template <template <class, class, Tiling, bool> class AnySteps, class Cell, class T, Tiling S>
struct Persistent {
  using Steps = AnySteps<Cell, T, S, true>;
  using Arguments = ResidentArguments<typename Steps::Unit::Arguments>;
  static constexpr int threads = S.threads();

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const PackedMatrix& matrix = arguments.recurrent[plane_index()];
    const StepRange& range = arguments.recurrence.ranges[plane_index()];
    const Product<T, S> product(matrix);
    if (thread_index() == 0) product.open();
    Steps::prepare(arguments.recurrence, product);
    sync_block();
    if (thread_index() >= S.groups * kGroupThreads) {
      if constexpr (S.groups > 1) lower_registers<kProducerRegisters>();
      if (thread_index() == S.groups * kGroupThreads) product.fetch_all(matrix, range.end_step - range.first_step);
    } else {
      if constexpr (S.groups > 1) raise_registers<kConsumerRegisters>();
      if (S.vector == 1 || arguments.recurrence.aligned) {
        Steps(arguments.recurrence, product).run(range.end_step - range.first_step);
      } else {
        AnySteps<Cell, T, S, false>(arguments.recurrence, product).run(range.end_step - range.first_step);
      }
    }
  }
};

template <class Cell, class T, Tiling S>
using Forward = Persistent<ForwardSteps, Cell, T, S>;
template <class Cell, class T, Tiling S>
using Backward = Persistent<BackwardSteps, Cell, T, S>;

}  // namespace recurra::gpu::wide

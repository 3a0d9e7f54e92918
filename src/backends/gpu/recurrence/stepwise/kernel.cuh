// The stepwise strategy: the host alternates these kernels with the library's GEMMs. A thread runs one unit of one
// sequence for one phase of one step, and the state is carried in memory.
#pragma once

#include "backends/gpu/recurrence/backward_unit.cuh"
#include "backends/gpu/recurrence/forward_unit.cuh"
#include "backends/gpu/recurrence/global_io.cuh"

namespace recurra::gpu::stepwise {

template <class Unit>
class StepwiseCell : public GlobalIo<Unit> {
  using Arguments = StepwiseArguments<typename Unit::Arguments>;
  using T = typename Unit::Stored;
  using V = typename Unit::V;

 public:
  const Unit unit;
  const int sequence;
  typename Unit::State state;

  // Calls `function` with each cell, between loading its state and storing it.
  template <class Function>
  RECURRA_INLINE static void for_each(const Arguments& arguments, Function function) {
    const auto& recurrence = arguments.recurrence;
    for_each_item(static_cast<long long>(recurrence.sequences.batch) * recurrence.hidden, [&](long long item) {
      StepwiseCell cell(arguments, static_cast<int>(item / recurrence.hidden),
                        static_cast<int>(item % recurrence.hidden));
      function(cell);
      const bool ends = arguments.phase == StepPhase::end;
      if (ends) GlobalIo<Unit>::clear_padding(recurrence, cell.unit, cell.sequence);
      cell.unit.end(cell.sequence, cell.state, !ends || !recurrence.concludes);
    });
  }

  // These two take the unit's element, in the given block, of a matrix with one row a sequence. A plane may lack the
  // operand.
  RECURRA_INLINE void put(const Rows& operand, V value, int block = 0) const {
    if (operand.data[plane_index()] != nullptr) *at<T>(operand, block) = rounded<T>(value);
  }
  [[nodiscard]] RECURRA_INLINE V take(const PartialSums& sums, int block = 0) const {
    const V* first = at<V>(sums.rows, block);
    V total = *first;
    RECURRA_UNROLL
    for (int part = 1; part < (Unit::is_forward ? 1 : kMostParts); ++part)
      total += part < sums.parts ? first[part * (sums.part_bytes / sizeof(V))] : 0;
    return total;
  }

  // From global memory, but for those that another layer of the launch feeds to this one.
  [[nodiscard]] RECURRA_INLINE typename Unit::Inputs inputs_with(const PartialSums& feed) const {
    typename Unit::Inputs values = this->inputs();
    if (feed.rows.data[plane_index()] == nullptr || this->entry == Entry::none || (Unit::Fed::of_h && !unit.has_h()))
      return values;
    RECURRA_UNROLL
    for (int block = 0; block < Unit::Fed::count; ++block) values[Unit::Fed::first + block] = take(feed, block);
    return values;
  }

 private:
  RECURRA_INLINE StepwiseCell(const Arguments& arguments, int sequence, int index)
      : unit(arguments.recurrence, plane_index(), index),
        sequence(sequence),
        state(unit.begin(sequence, arguments.phase != StepPhase::begin || arguments.recurrence.resumes)) {
    const int step = arguments.steps[plane_index()];
    if ((arguments.phase == StepPhase::cell || arguments.phase == StepPhase::projection) && step >= 0)
      this->read(arguments.recurrence, unit, sequence, length_of(arguments.recurrence.sequences, sequence), step);
  }

  template <class Number>
  [[nodiscard]] RECURRA_INLINE Number* at(const Rows& rows, int block) const {
    return element<Number>(rows, plane_index(), sequence, block * unit.width_of(false) + unit.index());
  }
};

// A step is the recurrent product and the cell; with a projection, then its product and its phase.
template <class Cell, class T, bool kProjected>
struct Forward {
  using Arguments = StepwiseArguments<ForwardRecurrence>;
  using Unit = ForwardUnit<Cell, T, StepwiseStyle<kProjected>>;
  static constexpr int threads = kElementwiseThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    StepwiseCell<Unit>::for_each(arguments, [&](StepwiseCell<Unit>& cell) {
      if (arguments.phase == StepPhase::cell) {
        math::Gates<Cell, Wide<T>> product;
        RECURRA_UNROLL
        for (int g = 0; g < Cell::gates; ++g) product[g] = cell.take(arguments.recurrent_sums, g);
        const auto step = cell.unit.forward(cell.state, cell.entry, cell.inputs_with(arguments.feed_sums), product);
        cell.write(arguments.recurrence, cell.unit, step, true, !kProjected);
        if constexpr (kProjected) return cell.put(arguments.projection_operand, step.unprojected);
      }
      if (!cell.unit.has_h()) return;
      if (kProjected && arguments.phase == StepPhase::projection) {
        typename Unit::Step step = {};
        cell.unit.project(cell.state, cell.entry, cell.take(arguments.projection_sums), step);
        cell.write(arguments.recurrence, cell.unit, step, false, true);
      }
      cell.put(arguments.recurrent_operand, cell.state[0]);
      cell.put(arguments.feed_operand, cell.state[0]);
    });
  }
};

// A step is the cell, then the recurrent product, which the next phase adds to the gradient of h. With a projection,
// its phase and its product come first.
template <class Cell, class T, bool kProjected>
struct Backward {
  using Arguments = StepwiseArguments<BackwardRecurrence>;
  using Unit = BackwardUnit<Cell, T, StepwiseStyle<kProjected>>;
  static constexpr int threads = kElementwiseThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    StepwiseCell<Unit>::for_each(arguments, [&](StepwiseCell<Unit>& cell) {
      const auto dbias = [&](int slot) -> double& {
        return cell.unit.dbias(arguments.recurrence, cell.sequence, slot);
      };
      if (arguments.phase == StepPhase::begin) {
        for (int k = 0; k < Unit::gate_slots; ++k) dbias(k) = 0;
        return;
      }
      const bool follows_product = arguments.has_product && !(kProjected && arguments.phase == StepPhase::cell);
      if (follows_product && cell.unit.has_h()) cell.state[0] += cell.take(arguments.recurrent_sums);
      const auto inputs = cell.inputs_with(arguments.feed_sums);
      const auto dh = cell.unit.dh(cell.state, cell.entry, inputs);
      if (kProjected && arguments.phase == StepPhase::projection && cell.unit.has_h()) {
        cell.put(arguments.projection_operand, dh);
      } else if (arguments.phase == StepPhase::cell) {
        // Read before anything is written, so that all reads are in flight together.
        Values<double, Unit::gate_slots> sums;
        RECURRA_UNROLL
        for (int k = 0; k < Unit::gate_slots; ++k) sums[k] = dbias(k);
        const auto step =
            cell.unit.backward(cell.state, cell.entry, inputs, kProjected ? cell.take(arguments.projection_sums) : dh);
        cell.write(arguments.recurrence, cell.unit, step);
        RECURRA_UNROLL
        for (int k = 0; k < Unit::gate_slots; ++k) dbias(k) = sums[k] + step.outputs[k];
        RECURRA_UNROLL
        for (int g = 0; g < Cell::gates; ++g) {
          cell.put(arguments.recurrent_operand, step.operand[g], g);
          cell.put(arguments.feed_operand, step.outputs[g], g);
        }
      }
    });
  }
};

}  // namespace recurra::gpu::stepwise

// All that a generated cell sees: its thread's sequence, column and step, and the memory that goes with them.
#pragma once

#include "backends/gpu/scan/arguments.hpp"
#include "backends/gpu/scan/operations.cuh"

namespace recurra::gpu {

struct Truth {
  unsigned char bits;
};
RECURRA_INLINE float widen(Truth value) { return value.bits != 0 ? 1 : 0; }
RECURRA_INLINE void round_into(Truth& out, float value) { out.bits = value != 0 ? 1 : 0; }

}  // namespace recurra::gpu

namespace recurra::gpu::scan {

// A number as it comes from memory and goes there. One that is on its way is not touched, since that would be to wait.
template <class T>
struct Raw {
  using Memory = Either<sizeof(T) == 1, unsigned char, Either<sizeof(T) == 2, unsigned short, T>>;
  Either<sizeof(T) <= 2, unsigned, T> bits = 0;

  [[nodiscard]] RECURRA_INLINE Wide<T> value() const { return widen(T{static_cast<Memory>(bits)}); }

  RECURRA_INLINE static Raw of(Wide<T> value) {
    if constexpr (sizeof(T) <= 2) {
      return {rounded<T>(value).bits};
    } else {
      return {value};
    }
  }
};

struct Sum {
  RECURRA_INLINE static float nothing() { return 0; }
  template <class V>
  RECURRA_INLINE static V join(V a, V b) {
    return a + b;
  }
};

struct Largest {
  RECURRA_INLINE static float nothing() { return float_of(0xff800000U); }
  template <class V>
  RECURRA_INLINE static V join(V a, V b) {
    return op::maximum(a, b);
  }
};

// A template, so that a device without shuffles never looks for one.
template <class V>
RECURRA_INLINE V shuffled(V value, int lane) {
  const auto bits = bits_of(value);
  const Either<true, unsigned, V> low = shuffle(static_cast<Either<true, unsigned, V>>(bits), lane);
  if constexpr (sizeof(V) == 4) {
    return float_of(low);
  } else {
    return double_of(static_cast<unsigned long long>(shuffle(bits >> 32, lane)) << 32 | low);
  }
}

// kThreads share a sequence. A sequence past the batch runs like any other, on zeros, and writes nothing.
template <class V, class OperandType, int kThreads, bool kShuffles, int kTensors>
struct Seat {
  using Arguments = scan::Arguments<kTensors>;
  using Operand = OperandType;
  static constexpr int threads = kThreads;

  const Arguments& arguments;
  int sequence, column;
  bool exists;
  int length = 0;
  int time = 0, ahead = 0;  // the latter is that of the inputs to fetch
  bool alive = false;

  V* board = nullptr;
  Operand* operands = nullptr;
  const V* results = nullptr;
  V* totals = nullptr;  // a number for each thread of the block, and then for each sum one for each warp
  int block_threads;

  RECURRA_INLINE Seat(const Arguments& arguments, int block_threads, long long sequence, int column, bool wanted = true)
      : arguments(arguments),
        sequence(static_cast<int>(sequence)),
        column(column),
        exists(wanted && sequence < arguments.batch),
        block_threads(block_threads) {
    if (!exists) return;
    const long long given = arguments.lengths == nullptr ? arguments.steps : arguments.lengths[sequence];
    length = static_cast<int>(given < 0 ? 0 : (given < arguments.steps ? given : arguments.steps));
  }

  // Past the last step it is negative.
  [[nodiscard]] RECURRA_INLINE int time_of(int step) const {
    return arguments.reverse != 0 ? arguments.steps - 1 - step : (step < arguments.steps ? step : -1);
  }
  RECURRA_INLINE void go_to(int step, int steps_ahead) {
    time = time_of(step);
    ahead = time_of(step + steps_ahead);
    alive = time < length;
  }

  // An index is the sum of a part that the thread has, and a constant. What is not wanted stays as it was.
  template <class T>
  RECURRA_INLINE void fetch(Raw<T>& raw, int leaf, int when, int row, int index, int offset, bool wanted) const {
    const bool present = exists & (when >= 0) & (arguments.tensors[leaf].data != nullptr);
    load_if(wanted & present, raw.bits, address<T>(leaf, when, row, index) + offset);
  }

  template <class T>
  [[nodiscard]] RECURRA_INLINE V read(int leaf, int when, int row, int index, int offset, bool wanted) const {
    Raw<T> raw;
    fetch(raw, leaf, when, row, index, offset, wanted);
    return raw.value();
  }

  template <class T>
  RECURRA_INLINE void write(int result, int when, int index, int offset, bool wanted, V value) const {
    const bool present = exists & (arguments.tensors[result].data != nullptr);
    store_if(wanted & present, address<T>(result, when, sequence, index) + offset, Raw<T>::of(value).bits);
  }

  [[nodiscard]] RECURRA_INLINE V& kept(int number) const {
    const long long row = static_cast<long long>(number) * block_count() + block_index();
    return static_cast<V*>(arguments.kept)[row * block_threads + thread_index()];
  }

  template <int kAddends, int kStride>
  [[nodiscard]] RECURRA_INLINE V result(int position) const {
    V sum = results[position];
    RECURRA_UNROLL
    for (int addend = 1; addend < kAddends; ++addend) sum += results[position + addend * kStride];
    return sum;
  }

  [[nodiscard]] RECURRA_INLINE V collect(const int* positions, int first, int end) const {
    V sum = 0;
    for (int i = first; i < end; ++i) sum += board[positions[i]];
    return sum;
  }

  // All threads of the block call it, and meet before they call total().
  template <class Reduction>
  RECURRA_INLINE void offer(int number, V part) const {
    const int lane = thread_index() % 32;
    if constexpr (kShuffles) {
      RECURRA_UNROLL
      for (int mask = 16; mask > 0; mask /= 2) part = Reduction::join(part, shuffled(part, lane ^ mask));
    } else {
      totals[thread_index()] = part;
      sync_block();
      if (lane == 0) part = joined<Reduction, 32>(totals + thread_index());
      sync_block();
    }
    if (lane == 0) parts_of(number)[thread_index() / 32] = part;
  }

  template <class Reduction>
  [[nodiscard]] RECURRA_INLINE V total(int number) const {
    return joined<Reduction, kThreads / 32>(parts_of(number) + thread_index() / kThreads * (kThreads / 32));
  }

 private:
  template <class T>
  [[nodiscard]] RECURRA_INLINE typename Raw<T>::Memory* address(int number, int when, int row, int index) const {
    const Tensor& tensor = arguments.tensors[number];
    auto* first =
        advanced(advanced(static_cast<typename Raw<T>::Memory*>(tensor.data), when, tensor.outer), row, tensor.inner);
    return advanced(first, index, sizeof(T));
  }

  [[nodiscard]] RECURRA_INLINE V* parts_of(int number) const {
    return totals + block_threads + number * (block_threads / 32);
  }

  template <class Reduction, int kCount>
  RECURRA_INLINE static V joined(const V* parts) {
    if constexpr (kCount == 1) {
      return *parts;
    } else {
      return Reduction::join(joined<Reduction, kCount / 2>(parts), joined<Reduction, kCount / 2>(parts + kCount / 2));
    }
  }
};

// Takes a cell through all steps. `step` is given the turn of the inputs that were fetched for it.
template <class Cell, class Step>
RECURRA_INLINE void for_each_step(Cell& cell, typename Cell::Seat& at, Step step) {
  RECURRA_UNROLL
  for (int turn = 0; turn < Cell::kAhead; ++turn) {
    at.go_to(0, turn);
    cell.fetch(at, turn);
  }
  RECURRA_NO_UNROLL
  for (int first = 0; first < at.arguments.steps; first += Cell::kAhead) {
    RECURRA_UNROLL
    for (int turn = 0; turn < Cell::kAhead; ++turn) {
      if (turn > 0 && first + turn >= at.arguments.steps) break;
      at.go_to(first + turn, Cell::kAhead);
      step(turn);
    }
  }
}

}  // namespace recurra::gpu::scan

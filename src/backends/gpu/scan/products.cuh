// A block's part in one stage of products. Its weights stay in registers and shared memory.
#pragma once

#include "backends/gpu/scan/exchanges.cuh"
#include "backends/gpu/scan/seat.cuh"

namespace recurra::gpu::scan {

template <TeamTiling T, StageTiling S, class Exchange>
class Products {
  using Job = Jobs<T.format>;
  using V = typename Job::V;
  static constexpr int kFragments = fragments_of(T.format, S.chunk);

 public:
  // The table is there already.
  RECURRA_INLINE void load(const void* packed, int stage) {
    if (thread_index() == 0) Exchange::open(stage);
    RECURRA_UNROLL
    for (int job = 0; job < S.jobs; ++job) {
      const int record = greatest(0, Exchange::entry(S.jobs_at() + 2 * number_of(job)));
      const Words4* from = static_cast<const Words4*>(packed) + (S.records_at + record * kFragments) * 32;
      RECURRA_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        if (is_held(i)) {
          held_[job][held_before(i)] = from[i * 32 + thread_index() % 32];
        } else {
          shared(job, i) = from[i * 32 + thread_index() % 32];
        }
      }
    }
  }

  // From the operands in the owners' rows to the results there. The table is read before each wait, and not after.
  RECURRA_INLINE void run(const Exchange& exchange) const {
    if (Exchange::owned() > 0) send_operands(exchange);
    int slots[S.jobs], targets[S.jobs];
    RECURRA_UNROLL
    for (int job = 0; job < S.jobs; ++job) {
      slots[job] = Exchange::entry(S.jobs_at() + 2 * number_of(job) + 1);
      targets[job] =
          S.direct && slots[job] >= 0 ? Exchange::entry(S.strands_at(T.warps()) + 3 * number_of(job) + 2) : 0;
    }
    exchange.receive_inputs(slots[0] >= 0);
    RECURRA_UNROLL
    for (int job = 0; job < S.jobs; ++job) {
      if (slots[job] < 0) continue;
      Job::template run<S.chunk, T.sequences, Exchange::kPitch>(
          [&](int i) { return is_held(i) ? held_[job][held_before(i)] : shared(job, i); },
          Exchange::input(slots[job], 0, 0),
          [&]<class Sums>(int sequence, int index, const Sums& sums) {
            if constexpr (S.direct) {
              exchange.send_sums(sequence, targets[job] + index, packet_of(sums.of));
            } else {
              (&place_as<Sums>(partials(number_of(job), sequence)))[index] = sums;
            }
          });
    }
    if constexpr (!S.direct) send_sums(exchange);
    exchange.receive_sums();
  }

 private:
  RECURRA_INLINE static int thread() { return own_thread<T.threads>(); }
  RECURRA_INLINE static int number_of(int job) { return job * T.warps() + thread() / 32; }
  RECURRA_INLINE static Byte* partials(int job, int sequence) {
    return shared_memory() + S.partials_at + (job * T.sequences + sequence) * S.partial_pitch(T.format);
  }

  // Those in registers are spread among the others, so that shared memory and the arithmetic work at once.
  RECURRA_INLINE static constexpr int held_before(int fragment) { return ceil_div(fragment * S.held, kFragments); }
  RECURRA_INLINE static constexpr bool is_held(int fragment) {
    return held_before(fragment + 1) > held_before(fragment);
  }
  RECURRA_INLINE static Words4& shared(int job, int fragment) {
    const int row = job * (kFragments - S.held) + fragment - held_before(fragment);
    return (&place_as<Words4>(shared_memory() + S.weights_at))[row * T.threads + thread_index()];
  }

  // A chunk's packets are made by adjacent lanes, which agree on its scale.
  RECURRA_INLINE static void send_operands(const Exchange& exchange) {
    constexpr int packets = S.value_packets(T.format);
    constexpr int items = T.owned * S.chunks * packets;
    constexpr int turns = ceil_div(items * Exchange::kSenders, T.threads);
    const auto item_of = [](int turn) { return (turn * T.threads + thread()) % items; };
    const auto sender_of = [](int turn) { return (turn * T.threads + thread()) / items; };
    typename Exchange::Readers readers = exchange.readers(sender_of(0), item_of(0) / packets % S.chunks);
    sync_block();
    RECURRA_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (turn * T.threads + thread() / 32 * 32 >= items * Exchange::kSenders) break;
      const int row = item_of(turn) / (S.chunks * packets);
      const int chunk = item_of(turn) / packets % S.chunks;
      const int packet = item_of(turn) % packets;
      if (turn > 0) readers = exchange.readers(sender_of(turn), chunk);
      V values[Job::kValues];
      read_operand(row, chunk, packet, values);
      const bool sends = (T.owned == 1 || row < Exchange::owned()) && sender_of(turn) < Exchange::kSenders;
      const int sequence = Exchange::rank() * T.owned + row;
      if constexpr (is_scaled(T.format)) {
        const Scale scale = scale_of<packets>(values);
        RECURRA_UNROLL
        for (V& value : values) value *= scale.up();
        if (sends) exchange.send_input(readers, sequence, packet, Job::encoded(values));
        if (sends && packet == 0)
          exchange.send_input(readers, sequence, packets, {bits_of(scale.down_for_inputs()), 0, 0, 0});
      } else if (sends) {
        exchange.send_input(readers, sequence, packet, packet_of(values));
      }
    }
  }

  RECURRA_INLINE static void read_operand(int row, int chunk, int packet, V (&values)[Job::kValues]) {
    constexpr int at_once = 16 / sizeof(V);
    const int first = packet * Job::kValues;
    const int left = S.regular ? Job::kValues : Exchange::entry(S.common_at + 2 * chunk + 1) - first;
    const int start = S.regular || S.chunks == 1 ? chunk * S.chunk : Exchange::entry(S.common_at + 2 * chunk);
    const Byte* from =
        shared_memory() + row * T.row_bytes + (S.operands_at + start + (left > 0 ? first : 0)) * sizeof(V);
    RECURRA_UNROLL
    for (int some = 0; some < Job::kValues; some += at_once) {
      const auto numbers = place_as<const Numbers<V>>(from + some * sizeof(V));
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) values[some + i] = some + i < left ? numbers.of[i] : 0;
    }
  }

  template <int kLanes>
  RECURRA_INLINE static Scale scale_of(const V (&values)[Job::kValues]) {
    Either<true, unsigned, V> largest = 0;
    RECURRA_UNROLL
    for (const V value : values) largest = larger(largest, Scale::magnitude(value));
    RECURRA_UNROLL
    for (int mask = kLanes / 2 % 16; mask > 0; mask /= 2)
      largest = larger(largest, shuffle(largest, (thread_index() ^ mask) % 32));
    return Scale(kLanes == 32 ? warp_max(largest) : largest);
  }

  RECURRA_INLINE static void send_sums(const Exchange& exchange) {
    constexpr int packets = S.sum_packets(T.format);
    constexpr int turns = ceil_div(S.strands * T.sequences * packets, T.threads);
    constexpr int at_once = least(turns, 2);
    RECURRA_UNROLL
    for (int first = 0; first < turns; first += at_once) {
      const auto item_of = [&](int turn) { return (first + turn) * T.threads + thread(); };
      int strands[at_once][3];
      bool exists[at_once];
      RECURRA_UNROLL
      for (int turn = 0; turn < at_once; ++turn) {
        const int strand = item_of(turn) / (T.sequences * packets);
        exists[turn] = strand < Exchange::strands();
        RECURRA_UNROLL
        for (int i = 0; i < 3; ++i)
          strands[turn][i] = Exchange::entry(S.strands_at(T.warps()) + 3 * least(strand, S.strands - 1) + i);
      }
      if (first == 0) sync_block();
      RECURRA_UNROLL
      for (int turn = 0; turn < at_once; ++turn) {
        if (!exists[turn]) break;
        const int sequence = item_of(turn) / packets % T.sequences;
        const int packet = item_of(turn) % packets;
        Numbers<V> parts[S.longest] = {};
        RECURRA_UNROLL
        for (int i = 0; i < S.longest; ++i) {
          if (strands[turn][0] + i < strands[turn][1])
            parts[i] = (&place_as<const Numbers<V>>(partials(strands[turn][0] + i, sequence)))[packet];
        }
        RECURRA_UNROLL
        for (int i = 1; i < S.longest; ++i) parts[0] += parts[i];
        exchange.send_sums(sequence, strands[turn][2] + packet, packet_of(parts[0].of));
      }
    }
  }

  Words4 held_[S.jobs][greatest(S.held, 1)];
};

}  // namespace recurra::gpu::scan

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
  static constexpr int kPartialBytes = T.sequences * S.partial_pitch(T.format);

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

  // From the operands in the owners' rows to the results there.
  RECURRA_INLINE void run(const Exchange& exchange) const {
    if (Exchange::owned() > 0) {
      sync_block();
      send_operands(exchange);
    }
    exchange.receive_inputs();
    RECURRA_UNROLL
    for (int job = 0; job < S.jobs; ++job) {
      if (Exchange::entry(S.jobs_at() + 2 * number_of(job)) < 0) continue;
      Job::template run<S.chunk, T.sequences, Exchange::kPitch>(
          [&](int i) { return is_held(i) ? held_[job][held_before(i)] : shared(job, i); },
          Exchange::input(Exchange::entry(S.jobs_at() + 2 * number_of(job) + 1), 0, 0),
          shared_memory() + S.partials_at + number_of(job) * kPartialBytes);
    }
    sync_block();
    send_sums(exchange);
    exchange.receive_sums();
  }

 private:
  RECURRA_INLINE static int number_of(int job) { return job * T.warps() + thread_index() / 32; }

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
    const int owned = Exchange::owned();
    RECURRA_UNROLL
    for (int first = 0; first < items * Exchange::kSenders; first += T.threads) {
      if (first + thread_index() / 32 * 32 >= items * Exchange::kSenders) break;
      const int item = (first + thread_index()) % items;
      const int sender = (first + thread_index()) / items;
      const int row = item / (S.chunks * packets);
      const int chunk = item / packets % S.chunks;
      const int packet = item % packets;
      V values[Job::kValues];
      read_operand(row, chunk, packet, values);
      const auto send = [&](int number, const Words4& value) {
        if (row < owned && sender < Exchange::kSenders)
          exchange.send_input(sender, chunk, Exchange::rank() * T.owned + row, number, value);
      };
      if constexpr (is_scaled(T.format)) {
        const Scale scale = scale_of<packets>(values);
        RECURRA_UNROLL
        for (V& value : values) value *= scale.up();
        send(packet, Job::encoded(values));
        if (packet == 0) send(packets, {bits_of(scale.down_for_inputs()), 0, 0, 0});
      } else {
        send(packet, packet_of(values));
      }
    }
  }

  RECURRA_INLINE static void read_operand(int row, int chunk, int packet, V (&values)[Job::kValues]) {
    constexpr int at_once = 16 / sizeof(V);
    const int left = Exchange::entry(S.common_at + 2 * chunk + 1) - packet * Job::kValues;
    const int position = Exchange::entry(S.common_at + 2 * chunk) + (left > 0 ? packet * Job::kValues : 0);
    const Byte* from = shared_memory() + row * T.row_bytes + (S.operands_at + position) * sizeof(V);
    RECURRA_UNROLL
    for (int first = 0; first < Job::kValues; first += at_once) {
      const auto some = place_as<const Numbers<V>>(from + first * sizeof(V));
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) values[first + i] = first + i < left ? some.of[i] : 0;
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
    const int items = Exchange::strands() * T.sequences * packets;
    RECURRA_UNROLL
    for (int first = 0; first < S.strands * T.sequences * packets; first += T.threads) {
      const int item = first + thread_index();
      if (item >= items) break;

      const int strand = item / (T.sequences * packets);
      const int sequence = item / packets % T.sequences;
      const int entry = S.strands_at(T.warps()) + 3 * strand;
      const Byte* partials =
          shared_memory() + S.partials_at + sequence * S.partial_pitch(T.format) + item % packets * 16;
      const int first_job = Exchange::entry(entry);
      const int end = Exchange::entry(entry + 1);
      Numbers<V> total = {};
      RECURRA_UNROLL
      for (int i = 0; i < S.longest; ++i) {
        if (first_job + i < end) total += place_as<const Numbers<V>>(partials + (first_job + i) * kPartialBytes);
      }
      exchange.send_sums(sequence, Exchange::entry(entry + 2) + item % packets, packet_of(total.of));
    }
  }

  Words4 held_[S.jobs][greatest(S.held, 1)];
};

}  // namespace recurra::gpu::scan

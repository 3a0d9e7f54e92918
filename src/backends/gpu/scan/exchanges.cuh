// How a stage's operands reach the blocks that multiply them, and how the sums come back.
//
// Nothing is buffered twice. An owner sends the next operands only once it has all sums, which each block sent after it
// had read its operands. And a block sends the next sums only once it has every owner's next operands.
#pragma once

#include "backends/gpu/scan/formats.cuh"
#include "backends/gpu/support/posted.cuh"

namespace recurra::gpu::scan {

// What a block knows of its part in a stage.
template <TeamTiling T, StageTiling S>
struct Share {
  static constexpr int kPitch = S.input_pitch(T.format);
  static constexpr int kPackets = S.packets(T.format);
  static constexpr int kRowPackets = S.rows * real_bytes(T.format) / 16;

  RECURRA_INLINE static int entry(int at) { return (&place_as<const int>(shared_memory() + T.table_at))[at]; }
  RECURRA_INLINE static int rank() { return T.blocks == 1 ? 0 : static_cast<int>(block_index() % T.blocks); }
  RECURRA_INLINE static int owned() {
    return T.blocks * T.owned == T.sequences ? T.owned : greatest(0, least(T.owned, T.sequences - rank() * T.owned));
  }
  RECURRA_INLINE static int slots() { return entry(S.own_at); }
  RECURRA_INLINE static int strands() { return entry(S.own_at + 1); }

  RECURRA_INLINE static Byte* input(int slot, int sequence, int packet) {
    return shared_memory() + S.inputs_at + (slot * T.sequences + sequence) * kPitch + packet * 16;
  }
  // In the block that owns the sequence.
  RECURRA_INLINE static Byte* result(int sequence, int packet) {
    return shared_memory() + sequence % T.owned * T.row_bytes + S.results_at * real_bytes(T.format) + packet * 16;
  }
};

template <TeamTiling T, StageTiling S>
struct WithinBlock : Share<T, S> {
  using Own = Share<T, S>;
  static constexpr int kSenders = 1;

  RECURRA_INLINE WithinBlock(void* /*ring*/, int /*stage*/, unsigned /*turn*/) {}
  RECURRA_INLINE static void open(int /*stage*/) {}

  using Readers = int;  // the slot, which is the chunk
  [[nodiscard]] RECURRA_INLINE Readers readers(int /*sender*/, int chunk) const { return chunk; }
  RECURRA_INLINE void send_input(Readers slot, int sequence, int packet, const Words4& value) const {
    place_as<Words4>(Own::input(slot, sequence, packet)) = value;
  }
  RECURRA_INLINE void receive_inputs(bool /*has_job*/) const { sync_block(); }
  RECURRA_INLINE void send_sums(int sequence, int packet, const Words4& value) const {
    place_as<Words4>(Own::result(sequence, packet)) = value;
  }
  RECURRA_INLINE void receive_sums() const { sync_block(); }
};

// `Arrivals` is the device's Mbarrier, which not every device has.
template <TeamTiling T, StageTiling S, class Arrivals>
struct WithinCluster : Share<T, S> {
  using Own = Share<T, S>;
  // So many threads make the same packet, and share its readers.
  static constexpr int kSenders =
      greatest(1, least(S.readers, T.threads / (T.owned * S.chunks * S.value_packets(T.format))));

  Arrivals* arrivals;  // of the operands, and then of the sums
  unsigned turn;

  RECURRA_INLINE WithinCluster(void* /*ring*/, int stage, unsigned turn)
      : arrivals(&place_as<Arrivals>(shared_memory() + T.arrivals_at) + 2 * stage), turn(turn) {}

  // One thread calls it, once the table is there.
  RECURRA_INLINE static void open(int stage) {
    const WithinCluster exchange(nullptr, stage, 0);
    initialize(exchange.arrivals);
    initialize(exchange.arrivals + 1);
    if (Own::slots() > 0) expect_bytes(exchange.arrivals, input_bytes());
    if (Own::owned() > 0) expect_bytes(exchange.arrivals + 1, sum_bytes());
  }

  struct Readers {
    int of[ceil_div(S.readers, kSenders)];
  };
  [[nodiscard]] RECURRA_INLINE Readers readers(int sender, int chunk) const {
    Readers all;
    RECURRA_UNROLL
    for (int first = 0; first < S.readers; first += kSenders) {
      const bool exists = first + sender < S.readers;
      all.of[first / kSenders] = exists ? Own::entry(S.readers_at() + chunk * S.readers + first + sender) : -1;
    }
    return all;
  }
  RECURRA_INLINE void send_input(const Readers& readers, int sequence, int packet, const Words4& value) const {
    RECURRA_UNROLL
    for (const unsigned reader : readers.of) {
      if ((S.regular && S.readers % kSenders == 0) || reader != ~0U)
        send_to(reader / S.slots, Own::input(reader % S.slots, sequence, packet), arrivals, value);
    }
  }
  // Nothing waits for a warp that has no job, so that it might miss a whole phase. The first has one, if any has.
  RECURRA_INLINE void receive_inputs(bool has_job) const {
    if (has_job || (!S.direct && Own::slots() > 0)) receive(arrivals, input_bytes());
  }
  RECURRA_INLINE void send_sums(int sequence, int packet, const Words4& value) const {
    send_to(sequence / T.owned, Own::result(sequence, packet), arrivals + 1, value);
  }
  RECURRA_INLINE void receive_sums() const {
    if (Own::owned() > 0) receive(arrivals + 1, sum_bytes());
  }

 private:
  RECURRA_INLINE static int input_bytes() { return Own::slots() * T.sequences * Own::kPackets * 16; }
  RECURRA_INLINE static int sum_bytes() { return Own::owned() * S.addends * Own::kRowPackets * 16; }

  RECURRA_INLINE static void send_to(int rank, const Byte* place, const Arrivals* counter, const Words4& value) {
    send(address_in(rank, reinterpret_cast<const Arrivals*>(place)), address_in(rank, counter), value);
  }
  RECURRA_INLINE void receive(Arrivals* counter, int bytes) const {
    wait_for(counter, turn % 2);
    if (thread_index() == 0) expect_bytes(counter, bytes);
  }
};

// The ring has the operands as [chunk][sequence][packet], and then the sums as [sequence][addend][packet].
template <TeamTiling T, StageTiling S, bool kWhole>
struct WithinGrid : Share<T, S> {
  using Own = Share<T, S>;
  using V = typename Jobs<T.format>::V;
  static constexpr int kSenders = 1;
  static constexpr int kInFlight = 8;
  static constexpr int kChunkPackets = T.sequences * Own::kPackets;

  Words4* ring;
  unsigned tag;

  RECURRA_INLINE WithinGrid(void* rings, int /*stage*/, unsigned turn)
      : ring(static_cast<Words4*>(rings) + block_index() / T.blocks * T.ring_packets + S.ring_at), tag(~turn % 2) {}
  RECURRA_INLINE static void open(int /*stage*/) {}

  using Readers = int;  // the chunk
  [[nodiscard]] RECURRA_INLINE Readers readers(int /*sender*/, int chunk) const { return chunk; }
  RECURRA_INLINE void send_input(Readers chunk, int sequence, int packet, const Words4& value) const {
    write<is_scaled(T.format) ? 0x7fff : 0x7fffffff>(chunk * kChunkPackets + sequence * Own::kPackets + packet, value);
  }

  RECURRA_INLINE void receive_inputs(bool /*has_job*/) const {
    constexpr int turns = ceil_div(S.slots * kChunkPackets, T.threads);
    constexpr int at_once = ceil_div(turns, ceil_div(turns, kInFlight));
    const int count = Own::slots() * kChunkPackets;
    RECURRA_NO_UNROLL
    for (int first = own_thread<T.threads>(); first < count; first += at_once * T.threads) {
      const Words4* places[at_once];
      Words4 values[at_once];
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        const int item = first + i * T.threads;
        places[i] = item < count
                        ? ring + Own::entry(S.slots_at() + item / kChunkPackets) * kChunkPackets + item % kChunkPackets
                        : nullptr;
      }
      Posted<kWhole>::read(values, places, tag);
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        const int item = first + i * T.threads;
        if (item < count) place_as<Words4>(Own::input(0, item / Own::kPackets, item % Own::kPackets)) = values[i];
      }
    }
    sync_block();
  }

  RECURRA_INLINE void send_sums(int sequence, int packet, const Words4& value) const {
    write<0x7fffffff>(S.chunks * kChunkPackets + sequence * S.addends * Own::kRowPackets + packet, value);
  }

  // The addends are added up here, so the cell finds one.
  RECURRA_INLINE void receive_sums() const {
    constexpr int turns = ceil_div(T.owned * Own::kRowPackets, T.threads);
    constexpr int at_once = greatest(1, least(turns, kInFlight / S.addends));
    const int count = Own::owned() * Own::kRowPackets;
    const Words4* sums = ring + S.chunks * kChunkPackets + Own::rank() * T.owned * S.addends * Own::kRowPackets;
    RECURRA_NO_UNROLL
    for (int first = own_thread<T.threads>(); first < count; first += at_once * T.threads) {
      const Words4* places[at_once * S.addends];
      Words4 values[at_once * S.addends];
      RECURRA_UNROLL
      for (int i = 0; i < at_once * S.addends; ++i) {
        const int item = first + i / S.addends * T.threads;
        const int row = item / Own::kRowPackets * S.addends + i % S.addends;
        places[i] = item < count ? sums + row * Own::kRowPackets + item % Own::kRowPackets : nullptr;
      }
      Posted<kWhole>::read(values, places, tag);
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        const int item = first + i * T.threads;
        Numbers<V> total = numbers_in<V>(values[i * S.addends]);
        RECURRA_UNROLL
        for (int addend = 1; addend < S.addends; ++addend) total += numbers_in<V>(values[i * S.addends + addend]);
        if (item < count) place_as<Numbers<V>>(Own::result(item / Own::kRowPackets, item % Own::kRowPackets)) = total;
      }
    }
    sync_block();
  }

 private:
  // The bit that the tag takes is rounded away to even, which leaves no bias. A NaN of all ones must not carry.
  template <unsigned kOnes>
  RECURRA_INLINE void write(int place, Words4 value) const {
    const auto round = [](unsigned& word) { word += sizeof(V) == 4 && (word & 3) == 3 && (word & kOnes) != kOnes; };
    round(value.z);
    if (!kWhole) round(value.x);
    Posted<kWhole>::write(ring + place, value, tag);
  }
};

}  // namespace recurra::gpu::scan

// A step's product. Its operand travels through global memory, in two sets that take turns: no block can write to a set
// again before every block has published the other, which each did after it had read the first.
#pragma once

#include "backends/gpu/recurrence/wide/pack.cuh"
#include "backends/gpu/support/posted.cuh"

namespace recurra::gpu::wide {

template <class T, Tiling S>
class Product {
  using Byte = unsigned char;
  static constexpr int kChunks = S.chunks();
  static constexpr int kWarps = S.groups * kGroupThreads / 32;
  static constexpr int kPackets = S.units / 8;  // of a thread's sums in one band

 public:
  // Element [4i + 2r + e] is column 8i + 2q + e of row g + 8r, among the 16 rows of the warp, for lane 4g + q.
  using Sums = float[S.columns() / 2];
  using Band = float[S.units / 2];
  RECURRA_INLINE static constexpr int index_of(int band, int row, int cell) {
    return band * S.units / 2 + cell / 2 * 4 + row * 2 + cell % 2;
  }

  RECURRA_INLINE explicit Product(const PackedMatrix& matrix)
      : shared_(shared_memory() + (0U - shared_address(shared_memory())) % kChunkAlignment),
        ring_(static_cast<Byte*>(matrix.ring) + wide_product(block_index() / S.blocks(), S.ring_bytes())) {}

  RECURRA_INLINE static int rank() { return static_cast<int>(block_index() % S.blocks()); }
  [[nodiscard]] RECURRA_INLINE float* biases() const { return reinterpret_cast<float*>(shared_ + S.biases_at()); }

  // One thread calls it, and the block's barrier follows.
  RECURRA_INLINE void open() const {
    for (int stage = 0; stage < S.stages; ++stage) {
      initialize_in_block(filled(stage), 1);
      initialize_in_block(emptied(stage), kWarps);
    }
    initialize_in_block(weights_kept(), 1);
    release_to_copies();
  }

  // All that one thread of the block does. The weights of a step's first chunks come while it waits for the team.
  RECURRA_INLINE void fetch_all(const PackedMatrix& matrix, unsigned steps) const {
    constexpr int early = least(S.stages, kChunks);
    if (steps == 0) return;
    const Byte* weights = static_cast<const Byte*>(matrix.tiles) + wide_product(rank(), kChunks * S.weight_bytes());
    expect_bytes(weights_kept(), S.kept * S.weight_bytes());
    for (int i = 0; i < S.kept; ++i) {
      start_fetch(shared_ + S.kept_at() + i * S.weight_bytes(), weights + (S.streamed() + i) * S.weight_bytes(),
                  S.weight_bytes(), weights_kept());
    }
    Cursor opened, fetched;
    const auto open_stage = [&](int chunk) {
      wait_for(emptied(opened.stage), opened.parity ^ 1);
      expect_bytes(filled(opened.stage), chunk < S.streamed() ? S.stage_bytes() : S.operand_bytes());
      if (chunk < S.streamed()) {
        start_fetch(stage_at(opened.stage) + S.operand_bytes(), weights + chunk * S.weight_bytes(), S.weight_bytes(),
                    filled(opened.stage));
      }
      opened.advance();
    };
    RECURRA_NO_UNROLL
    for (unsigned turn = 0; turn < steps; ++turn) {
      RECURRA_NO_UNROLL
      for (int chunk = 0; chunk < early; ++chunk) open_stage(chunk);
      const unsigned due = (turn + 1) * S.blocks();
      poll_until([&] { return static_cast<int>(read_count(counter()) - due) >= 0; });
      acquire_for_fetches();
      const Byte* operand = set_of(turn) + rank() % S.splits * kChunks * S.operand_bytes();
      RECURRA_NO_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if (chunk >= early) open_stage(chunk);
        start_fetch(stage_at(fetched.stage), operand + chunk * S.operand_bytes(), S.operand_bytes(),
                    filled(fetched.stage));
        fetched.advance();
      }
    }
  }

  // Where a vector of this thread's units goes, in a band of a row of the tile.
  [[nodiscard]] RECURRA_INLINE T* operand_of(unsigned turn, int row, int band, int vector) const {
    const auto place = [](unsigned unit) { return unit * sizeof(T) / 16 * 16 * S.sequences() + unit * sizeof(T) % 16; };
    const unsigned own = place(rank() * S.input_bands() * S.units + thread_index() % 4 * S.vector) + row * 16;
    return reinterpret_cast<T*>(set_of(turn) + own + place(band * S.units + 4 * vector * S.vector));
  }

  // Every consumer calls it once it has written its part of the operand, and then the next.
  RECURRA_INLINE void publish() const {
    sync_first_warps<kWarps>();
    if (thread_index() == 0) count_up(counter());
  }

  RECURRA_INLINE void add_to(Sums& sums) {
    const auto release = [&](int stage) {
      sync_warp();
      if (thread_index() % 32 == 0) arrive(emptied(stage));
    };
    wait_for(weights_kept(), 0);
    int previous = 0;
    RECURRA_NO_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Byte* stage = stage_at(cursor_.stage);
      const Byte* weights = chunk < S.streamed() ? stage + S.operand_bytes()
                                                 : shared_ + S.kept_at() + (chunk - S.streamed()) * S.weight_bytes();
      wait_for(filled(cursor_.stage), cursor_.parity);
      start_product<S.sequences()>(T{}, sums, stage + thread_index() / kGroupThreads * kGroupRows * 16, weights);
      await_products<1>(sums);
      if (chunk > 0) release(previous);
      previous = cursor_.stage;
      cursor_.advance();
    }
    await_products<0>(sums);
    release(previous);
  }

  // Backward. One buffer is enough, since a block's next sums need every block's next operand.
  RECURRA_INLINE void send(unsigned turn, const Sums& sums, Band& own) const {
    const int split = rank() % S.splits;
    RECURRA_UNROLL
    for (int band = 0; band < S.splits; ++band) {
      const float* from = sums + index_of(band, 0, 0);
      RECURRA_UNROLL
      for (int i = 0; i < S.units / 2; ++i) own[i] = band == 0 || band == split ? from[i] : own[i];
      if (band == split) continue;
      Words4* to = sums_of(rank() - split + band, split - (split > band ? 1 : 0));
      RECURRA_UNROLL
      for (int i = 0; i < kPackets; ++i) {
        Posted<true>::write(
            to + i * S.groups * kGroupThreads,
            {bits_of(from[4 * i]), bits_of(from[4 * i + 1]), bits_of(from[4 * i + 2]), bits_of(from[4 * i + 3])},
            ~turn % 2);
      }
    }
  }

  RECURRA_INLINE void receive(unsigned turn, Band& own) const {
    constexpr int count = (S.splits - 1) * kPackets;
    constexpr int at_once = count == 0 ? 1 : ceil_div(count, ceil_div(count, 9));
    RECURRA_UNROLL
    for (int first = 0; first < count; first += at_once) {
      const Words4* places[at_once];
      Words4 values[at_once];
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i)
        places[i] = first + i < count ? sums_of(rank(), 0) + (first + i) * S.groups * kGroupThreads : nullptr;
      Posted<true>::read(values, places, ~turn % 2);
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        const unsigned words[4] = {values[i].x, values[i].y, values[i].z, values[i].w};
        RECURRA_UNROLL
        for (int j = 0; j < 4; ++j) own[(first + i) % kPackets * 4 + j] += float_of(words[j]);
      }
    }
  }

 private:
  struct Cursor {
    int stage = 0;
    unsigned parity = 0;

    RECURRA_INLINE void advance() {
      stage = stage + 1 == S.stages ? 0 : stage + 1;
      parity ^= stage == 0 ? 1 : 0;
    }
  };

  [[nodiscard]] RECURRA_INLINE Byte* stage_at(int stage) const { return shared_ + stage * S.stage_bytes(); }
  [[nodiscard]] RECURRA_INLINE Mbarrier* filled(int stage) const {
    return reinterpret_cast<Mbarrier*>(shared_ + S.barriers_at()) + stage;
  }
  [[nodiscard]] RECURRA_INLINE Mbarrier* emptied(int stage) const { return filled(S.stages + stage); }
  [[nodiscard]] RECURRA_INLINE Mbarrier* weights_kept() const { return filled(2 * S.stages); }

  [[nodiscard]] RECURRA_INLINE unsigned* counter() const { return reinterpret_cast<unsigned*>(ring_); }
  [[nodiscard]] RECURRA_INLINE Byte* set_of(unsigned turn) const {
    return ring_ + (kCounterBytes + turn % 2 * S.set_bytes());
  }
  [[nodiscard]] RECURRA_INLINE Words4* sums_of(int block, int sender) const {
    return reinterpret_cast<Words4*>(ring_ + S.sums_at()) +
           ((block * (S.splits - 1) + sender) * kPackets * S.groups * kGroupThreads + thread_index());
  }

  Byte* shared_;
  Byte* ring_;
  Cursor cursor_;
};

}  // namespace recurra::gpu::wide

// The forward pass in a cluster, with each cell on the tensor cores' own sums. No warp waits at a barrier of its block.
// While a lot's h is on its way, a warp writes the outputs, and multiplies the next x or runs another lot.
#pragma once

#include "backends/gpu/recurrence/forward_unit.cuh"
#include "backends/gpu/recurrence/interleaved/exchange.cuh"
#include "backends/gpu/recurrence/interleaved/producers.cuh"

namespace recurra::gpu::interleaved {

template <class Cell, class Unit, Tiling S>
class Consumer {
  using T = typename Unit::Stored;
  using Sums = typename Slabs<T, S>::Sums;
  static constexpr int kPitch = S.row_pitch();
  static constexpr int kRowsAt = S.notes_bytes();

 public:
  RECURRA_INLINE Consumer(const RunArguments& arguments, const Team<S>& team, int warp)
      : recurrence_(arguments.recurrence),
        team_(team),
        slabs_(team.packed(arguments), warp),
        places_(team.rank, warp),
        unit_(recurrence_, team.plane, (team.rank * S.warps + warp) * kWarpUnits + lane_index() / 4),
        notes_(pinned_in_shared(Team<S>::stage(0) + Columns<S>::own(0) * kNoteBytes)),
        read_note_(pinned_in_shared(Team<S>::stage(0) + Columns<S>::read() * kNoteBytes)),
        inputs_(pinned_in_shared(
            Team<S>::stage(0) + kRowsAt +
            (S.fused() ? Columns<S>::read() * kPitch + lane_index() % 4 * 16
                       : Columns<S>::own(0) * kPitch + (warp * kWarpUnits + lane_index() / 4) * S.element_bytes))) {
    for_each_cell([&](unsigned sequence, auto& state) { state = unit_.begin(sequence, recurrence_.resumes); });
  }

  RECURRA_INLINE void run() {
    RECURRA_UNROLL
    for (int lot = 0; lot < S.lots; ++lot) send(lot);
    RECURRA_NO_UNROLL
    for (unsigned turn = 0; turn < team_.steps; ++turn) {
      wait_for(Team<S>::filled(turn), turn / S.stages % 2);
      RECURRA_UNROLL
      for (int lot = 0; lot < S.lots; ++lot) step(turn, lot);
      arrive(Team<S>::emptied(turn));
    }
    RECURRA_UNROLL
    for (int lot = 0; lot < S.lots; ++lot) exchanges_[lot].finish(lot);
    for_each_cell([&](unsigned sequence, auto& state) { unit_.end(sequence, state, !recurrence_.concludes); });
  }

 private:
  template <class Function>
  RECURRA_INLINE void for_each_cell(Function function) {
    RECURRA_UNROLL
    for (int i = 0; i < S.lots * S.sides(); ++i) {
      const int lot = i / S.sides(), side = i % S.sides();
      if (Columns<S>::owns(side))
        function(team_.tile_start + lot * S.columns + Columns<S>::own(side), states_[lot][side]);
    }
  }

  [[nodiscard]] RECURRA_INLINE auto h_of(int lot) const {
    return [this, lot](int side) { return states_[lot][side][0]; };
  }
  RECURRA_INLINE void send(int lot) { exchanges_[lot].send(places_, lot, h_of(lot)); }

  // With their biases.
  [[nodiscard]] RECURRA_INLINE Sums input_terms(const unsigned char* inputs, const Note* notes) const {
    Sums terms;
    if constexpr (S.fused()) {
      terms = slabs_.template multiply_by<true>(
          [&](int slab) { return place_as<const Words4>(inputs + slab * kSlabDepth * 2); });
    }
    RECURRA_UNROLL
    for (int side = 0; side < S.sides(); ++side) {
      if constexpr (S.fused()) terms.of[side] = slabs_.template unscaled<true>(terms.of[side], notes[side].down);
      RECURRA_UNROLL
      for (int gate = 0; gate < S.gates; ++gate) {
        if constexpr (!S.fused()) {
          const T* term = reinterpret_cast<const T*>(inputs + side * kPitch) + gate * S.units();
          terms.of[side][gate] = Columns<S>::owns(side) ? widen(*term) : 0;
        }
        terms.of[side][gate] = settled(terms.of[side][gate] + unit_.input_bias(gate));
      }
    }
    return terms;
  }

  RECURRA_INLINE void step(unsigned turn, int lot) {
    constexpr int stage_bytes = S.stage_bytes();
    const unsigned stage = turn % S.stages * stage_bytes;
    const Note* notes = reinterpret_cast<const Note*>(notes_ + stage) + lot * kMostColumns;
    Entry entries[2];
    RECURRA_UNROLL
    for (int side = 0; side < S.sides(); ++side) entries[side] = has_cell() ? notes[side].entry : Entry::none;
    const Entry read = reinterpret_cast<const Note*>(read_note_ + stage)[lot * kMostColumns].entry;
    const Sums terms = input_terms(inputs_ + stage + lot * S.columns * kPitch, notes);

    Sums product = exchanges_[lot].receive(places_, lot, slabs_, read == Entry::carried, h_of(lot));

    typename Unit::Step steps[2];
    RECURRA_UNROLL
    for (int side = 0; side < S.sides(); ++side) {
      if (entries[side] == Entry::reset) product.of[side] = {};
      auto recurrent = slabs_.template unscaled<false>(product.of[side], exchanges_[lot].down(side));
      RECURRA_UNROLL
      for (int gate = Cell::summed; gate < S.gates; ++gate) recurrent[gate] += unit_.recurrent_bias(gate);
      steps[side] = unit_.activate(states_[lot][side], entries[side], terms.of[side], recurrent);
    }
    send(lot);
    RECURRA_UNROLL
    for (int side = 0; side < S.sides(); ++side) write(notes[side], steps[side]);
  }

  [[nodiscard]] RECURRA_INLINE bool has_cell() const { return S.hidden % kWarpUnits == 0 || unit_.has_cell(); }

  RECURRA_INLINE void write(const Note note, const typename Unit::Step& step) const {
    Unit::OutputBands::for_each([&](auto band) {
      auto* start =
          static_cast<Either<S.scaled(), float, unsigned short>*>(note.starts[kBandIndex<Cell, decltype(band)>]);
      const bool wanted = start != nullptr && has_cell();
      start = advanced(start, unit_.index(), sizeof(T));
      RECURRA_UNROLL
      for (int block = 0; block < band.count; ++block) {
        const float value = step.outputs[band.first + block];
        if constexpr (S.scaled()) {
          store_if(wanted, start + block * S.hidden, value);
        } else {
          store_if(wanted, start + block * S.hidden, unsigned{rounded<T>(value).bits});
        }
      }
    });
  }

  const ForwardRecurrence& recurrence_;
  const Team<S>& team_;
  const Slabs<T, S> slabs_;
  const Places<S> places_;
  const Unit unit_;
  const unsigned char* notes_;  // these three are in the first stage, for the first lot
  const unsigned char* read_note_;
  const unsigned char* inputs_;
  Exchange<T, S> exchanges_[S.lots];
  typename Unit::State states_[S.lots][2] = {};
};

template <class Cell, class T, Tiling S>
struct Forward {
  using Arguments = RunArguments;
  using Unit = ForwardUnit<Cell, T, ResidentStyle<FastMath, S.hidden, 0, S.saves, S.clips>>;
  static constexpr int threads = S.threads();

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const Team<S> team(arguments);
    Producer<Cell, Unit, S>::prepare(arguments, team);
    const int warp = warp_index();
    if (warp >= S.first_producer()) {
      if constexpr (S.shifts_registers()) lower_registers<kProducerRegisters>();
      Producer<Cell, Unit, S>(arguments, team, warp - S.first_producer()).run();
      sync_cluster();
    } else {
      if constexpr (S.shifts_registers()) raise_registers<kConsumerRegisters>();
      if (warp < team.busy_warps()) Consumer<Cell, Unit, S>(arguments, team, warp).run();
      sync_cluster();
    }
  }
};

}  // namespace recurra::gpu::interleaved

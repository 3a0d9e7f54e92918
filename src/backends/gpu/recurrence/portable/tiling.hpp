// How a portable kernel divides its work and its shared memory. The planner and the kernels compile the same text.
//
// Nothing here depends on the width of a wave, but for the fragments of the matrix units.
#pragma once

#include "backends/gpu/support/int_math.hpp"

namespace recurra::gpu::portable {

// The part of a product that a group of threads multiplies at once: 16 rows of the weights by `depth` inputs, for
// `columns` sequences. Each lane holds `held` consecutive inputs of one column, and their weights in one or two rows.
struct Fragment {
  static constexpr int rows = 16;

  int lanes;  // of the group
  int columns;
  int depth;
  int held;
  int operand_bytes;

  [[nodiscard]] constexpr bool on_matrix_units() const { return columns > 1; }
  // NVIDIA's layout, in which four lanes share the depth of two rows.
  [[nodiscard]] constexpr bool in_quads() const { return columns == 8; }
  [[nodiscard]] constexpr int rows_held() const { return in_quads() ? 2 : 1; }
  [[nodiscard]] constexpr int vectors() const { return held * operand_bytes / 16; }  // of 16 bytes, in a lane's row
  [[nodiscard]] constexpr int sums() const { return rows * columns / lanes; }        // that a lane gets

  [[nodiscard]] constexpr int row_of(int lane, int row = 0) const {
    return in_quads() ? lane / 4 + 8 * row : lane % rows;
  }
  [[nodiscard]] constexpr int column_of(int lane) const { return in_quads() ? lane / 4 : lane % columns; }
  [[nodiscard]] constexpr int first_input_of(int lane) const {
    return (in_quads() ? lane : lane / rows) * held % depth;
  }
  // On AMD, lanes that share out the depth get runs of rows, and lanes that repeat it get rows by turns.
  [[nodiscard]] constexpr int row_of_sum(int lane, int sum) const {
    if (in_quads()) return row_of(lane, sum / 2);
    return held < depth ? lane / columns * sums() + sum : sum * (lanes / columns) + lane / columns;
  }
  [[nodiscard]] constexpr int column_of_sum(int lane, int sum) const {
    return in_quads() ? lane % 4 * 2 + sum % 2 : column_of(lane);
  }
};

// For matrix units in waves of 64 or 32 lanes. With none, each thread multiplies alone, in the type of the sums.
constexpr Fragment fragment_of(int matrix_lanes, int sum_bytes = 4) {
  if (sum_bytes == 8) return matrix_lanes > 0 ? Fragment{32, 8, 8, 2, 8} : Fragment{16, 1, 2, 2, 8};
  if (matrix_lanes == 64) return {64, 16, 32, 8, 2};
  return matrix_lanes == 32 ? Fragment{32, 16, 16, 16, 2} : Fragment{16, 1, 4, 4, 4};
}

// A team of blocks runs a tile of the batch. Each block owns some units, with all their gates, and a thread runs the
// cells of one unit, for one sequence a round.
struct Tiling {
  int hidden = 0;
  int projection = 0;  // zero for none
  bool saves = false;  // forward keeps values for backward
  int sum_bytes = 4;
  int matrix_lanes = 0;
  int threads = 0;
  int units = 0;      // that a block owns; no more than its threads
  int sequences = 0;  // in a tile

  [[nodiscard]] constexpr Fragment fragment() const { return fragment_of(matrix_lanes, sum_bytes); }
  [[nodiscard]] constexpr int width() const { return projection > 0 ? projection : hidden; }
  [[nodiscard]] constexpr int blocks() const { return ceil_div(hidden, units); }
  [[nodiscard]] constexpr int groups() const { return threads / fragment().lanes; }
  [[nodiscard]] constexpr int sequences_a_round() const { return least(sequences, threads / units); }
  [[nodiscard]] constexpr int rounds() const { return ceil_div(sequences, sequences_a_round()); }
};

// One product of a step, as one block sees it. One side is its own units, gate by gate, and the other is all of h.
struct ProductTiling {
  Tiling tiling;
  Flow flow;
  int gates;
  int shared_offset;

  [[nodiscard]] constexpr bool gathers() const { return flow == Flow::gather; }
  [[nodiscard]] constexpr int outputs() const { return gathers() ? gates * tiling.units : tiling.width(); }
  [[nodiscard]] constexpr int inputs() const { return gathers() ? tiling.width() : gates * tiling.units; }

  // Groups split the rows of fragments, and then their depth. Of the splits that leave each the fewest fragments, this
  // is the one with the least traffic in shared memory.
  [[nodiscard]] constexpr int depth_groups() const {
    int best = 1;
    for (int split = 2; split <= tiling.groups(); ++split) {
      if (burden_under(split) < burden_under(best)) best = split;
    }
    return ceil_div(depth(), ceil_div(depth(), best));
  }
  [[nodiscard]] constexpr int group_height() const { return ceil_div(height(), tiling.groups() / depth_groups()); }
  [[nodiscard]] constexpr int group_depth() const { return ceil_div(depth(), depth_groups()); }
  [[nodiscard]] constexpr int height_groups() const { return ceil_div(height(), group_height()); }
  [[nodiscard]] constexpr int weight_registers() const {
    return group_height() * group_depth() * tiling.fragment().rows_held() * tiling.fragment().vectors() * 4;
  }

  // Shared memory holds inputs[sequence][input] and sums[depth group][sequence][output], whose spare elements spread
  // the sequences over the banks. Reducing in a grid, it also holds totals[addend][sequence][unit] of the peers' sums.
  [[nodiscard]] constexpr int input_pitch() const {
    const int bytes = depth_groups() * group_depth() * tiling.fragment().depth * tiling.fragment().operand_bytes;
    return tiling.fragment().in_quads() ? bytes | 64 : bytes + 16;
  }
  [[nodiscard]] constexpr int sum_stride() const {
    return height_groups() * group_height() * Fragment::rows + (tiling.fragment().in_quads() ? 2 : 1);
  }
  [[nodiscard]] constexpr int cells() const { return tiling.sequences * tiling.units; }
  [[nodiscard]] constexpr int addends() const {
    return gathers() || tiling.blocks() == 1 ? 0 : greatest(1, least(tiling.blocks(), tiling.threads / cells()));
  }
  [[nodiscard]] constexpr int sums_offset() const { return shared_offset + tiling.sequences * input_pitch(); }
  [[nodiscard]] constexpr int totals_offset() const {
    return sums_offset() + depth_groups() * tiling.sequences * sum_stride() * tiling.sum_bytes;
  }
  [[nodiscard]] constexpr int shared_end() const {
    return ceil_div(totals_offset() + addends() * cells() * tiling.sum_bytes, 16) * 16;
  }

  // One set of a grid's ring is words[sequence][element of h], for each block if reducing.
  [[nodiscard]] constexpr int ring_words() const {
    return (gathers() ? 1 : tiling.blocks()) * tiling.sequences * tiling.width();
  }

 private:
  [[nodiscard]] constexpr int height() const { return ceil_div(outputs(), Fragment::rows); }
  [[nodiscard]] constexpr int depth() const { return ceil_div(inputs(), tiling.fragment().depth); }

  [[nodiscard]] constexpr int burden_under(int split) const {
    const int high = ceil_div(height(), tiling.groups() / split);
    const int deep = ceil_div(depth(), split);
    return (4 * high * deep + 4 * deep) * tiling.fragment().vectors() + 3 * high * tiling.fragment().sums() + split;
  }
};

// As in the kernels for tensor cores, forward gathers h and backward reduces its gradient, with the same rows of the
// weights. A projection does the opposite.
constexpr ProductTiling recurrent_product(const Tiling& tiling, int gates, bool forward) {
  return {tiling, forward ? Flow::gather : Flow::reduce, gates, 0};
}
constexpr ProductTiling projection_product(const ProductTiling& recurrent) {
  return {recurrent.tiling, recurrent.gathers() ? Flow::reduce : Flow::gather, 1, recurrent.shared_end()};
}

}  // namespace recurra::gpu::portable

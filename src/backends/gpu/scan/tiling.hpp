// How a team of blocks shares a cell's steps. Compiled for host and device.
//
// Each block owns a few whole sequences, and does all of their arithmetic but the products. For those it sends the
// operands to the blocks that hold the weights, and gets their sums back.
//
// An operand is cut into chunks. A job is one chunk times kJobRows rows of its matrix, and belongs to one warp. A
// strand is some jobs of the same rows, which one block adds up. Every row has the same number of strands: its addends.
#pragma once

#include "backends/gpu/scan/arguments.hpp"
#include "backends/gpu/support/int_math.hpp"

namespace recurra::gpu::scan {

// Of the products' operands. Everything travels in packets of 16 bytes.
enum class Format {
  rounded,  // scaled float16, for tensor cores
  split,    // two of those, for all of float32's precision
  float32,
  float64,
};

constexpr bool is_scaled(Format format) { return format == Format::rounded || format == Format::split; }
constexpr int packet_values(Format format) {
  return format == Format::rounded ? 8 : (format == Format::float64 ? 2 : 4);
}
constexpr int real_bytes(Format format) { return format == Format::float64 ? 8 : 4; }
// A fragment is a packet for each of a warp's 32 threads. A job's weights take so many, the last being the rows'
// scales.
constexpr int fragments_of(Format format, int chunk) {
  return chunk / packet_values(format) + (is_scaled(format) ? 1 : 0);
}

enum class Reach { block, cluster, grid };

// Places in shared memory count bytes.
struct TeamTiling {
  Reach reach;
  Format format;
  int threads, blocks;
  int sequences, owned;  // of the team, and of a block
  int row_bytes = 0;     // of a sequence's board, operands and results, which come first in shared memory
  int totals_at = 0, table_at = 0, arrivals_at = 0;
  int common_entries = 0, own_entries = 0;  // of the table
  int ring_packets = 0;

  [[nodiscard]] constexpr int warps() const { return threads / 32; }
};

struct StageTiling {
  int chunk, chunks;
  int jobs, held;                          // of a warp, and the fragments of each that stay in registers
  int slots, strands;                      // the most that a block has; a slot holds a chunk of every sequence
  int addends, readers;                    // and the most blocks that need one chunk
  int rows, longest;                       // of all results, and the most jobs in a strand
  bool regular;                            // every chunk is whole, follows the one before, and has all its readers
  bool direct;                             // every strand is one job on tensor cores, which sends its own sums
  int operands_at, results_at;             // in a sequence's row, in numbers
  int inputs_at, partials_at, weights_at;  // in shared memory
  int common_at, own_at;                   // in the table
  int ring_at;                             // in packets
  int records_at;                          // in fragments

  // The table's common part has each chunk's position and length, and then its readers, each as block * slots + slot.
  [[nodiscard]] constexpr int readers_at() const { return common_at + 2 * chunks; }
  // A block's own part has its counts of slots and strands; each slot's chunk; each job's record and slot; and each
  // strand's first job, last job plus one, and first packet among the results. A missing reader or record is -1.
  [[nodiscard]] constexpr int slots_at() const { return own_at + 2; }
  [[nodiscard]] constexpr int jobs_at() const { return slots_at() + slots; }
  [[nodiscard]] constexpr int strands_at(int warps) const { return jobs_at() + 2 * jobs * warps; }

  // Of one sequence's chunk. Its scale follows in a packet of its own.
  [[nodiscard]] constexpr int value_packets(Format format) const { return chunk / packet_values(format); }
  [[nodiscard]] constexpr int packets(Format format) const { return fragments_of(format, chunk); }
  // These keep the tensor cores' reads and writes in different banks.
  [[nodiscard]] constexpr int input_pitch(Format format) const {
    return is_scaled(format) ? ceil_div(packets(format) * 16 - 64, 128) * 128 + 64 : packets(format) * 16;
  }
  static constexpr int partial_pitch(Format format) { return kJobRows * real_bytes(format) + 16; }
  static constexpr int sum_packets(Format format) { return kJobRows * real_bytes(format) / 16; }
};

}  // namespace recurra::gpu::scan

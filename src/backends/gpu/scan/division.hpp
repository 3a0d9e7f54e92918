// Deals a stage's jobs to the blocks of a team. See tiling.hpp.
#pragma once

#include "backends/gpu/scan/lowering.hpp"
#include "backends/gpu/scan/tiling.hpp"

namespace recurra::gpu::scan {

// Blocks take strands in turn, by product, then depth, then rows. So a block needs few chunks.
class Division {
 public:
  Division(const ProductStage& stage, Format format, int chunk, int addends, int blocks, int warps);

  // Its counts alone, with nothing held and no place set.
  [[nodiscard]] const StageTiling& tiling() const { return tiling_; }
  // Of the busiest block.
  [[nodiscard]] int most_jobs() const { return most_jobs_; }
  // Each product's first, and then the end. A product's records go by rows, then depth.
  [[nodiscard]] const std::vector<int>& records() const { return records_; }

  // The stage's entries of the table. Only a cluster needs its readers listed.
  [[nodiscard]] std::vector<int> common_entries(bool lists_readers) const;
  [[nodiscard]] std::vector<int> own_entries(int block) const;

 private:
  struct Chunk {
    int position, length;
  };
  struct Strand {
    int record, chunk, jobs;  // the first two are those of its first job
    int position;
  };
  struct Block {
    int first = 0, end = 0;  // strands
    std::vector<int> chunks;
  };

  bool deal(int capacity);

  Format format_;
  int warps_;
  std::vector<Chunk> chunks_;
  std::vector<Strand> strands_;
  std::vector<Block> blocks_;
  std::vector<int> records_ = {0};
  StageTiling tiling_ = {};
  int most_jobs_ = 0;
};

}  // namespace recurra::gpu::scan

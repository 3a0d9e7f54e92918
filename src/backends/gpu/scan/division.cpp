#include "backends/gpu/scan/division.hpp"

#include <algorithm>
#include <map>

namespace recurra::gpu::scan {

Division::Division(const ProductStage& stage, Format format, int chunk, int addends, int blocks, int warps)
    : format_(format), warps_(warps), blocks_(blocks) {
  std::map<int, int> first_chunks;  // by operand
  for (const Product& product : stage.products) {
    const int chunks = ceil_div(product.depth, chunk);
    const int tiles = ceil_div(product.rows, kJobRows);
    const auto [first_chunk, is_new] = first_chunks.emplace(product.operand_at, chunks_.size());
    for (int depth = 0; is_new && depth < product.depth; depth += chunk)
      chunks_.push_back({product.operand_at + depth, std::min(chunk, product.depth - depth)});
    for (int addend = 0; addend < addends; ++addend) {
      const int first = addend * chunks / addends;
      const int jobs = (addend + 1) * chunks / addends - first;
      tiling_.longest = std::max(tiling_.longest, jobs);
      for (int tile = 0; tile < tiles; ++tile) {
        strands_.push_back({records_.back() + tile * chunks + first, first_chunk->second + first, jobs,
                            addend * stage.result_width + product.result_at + tile * kJobRows});
      }
    }
    records_.push_back(records_.back() + tiles * chunks);
  }
  for (int capacity = std::max(tiling_.longest, ceil_div(records_.back(), blocks)); !deal(capacity);)
    capacity += 1 + capacity / 32;

  std::vector<int> readers(chunks_.size());
  for (Block& block : blocks_) {
    int jobs = 0;
    for (int i = block.first; i < block.end; ++i) {
      jobs += strands_[i].jobs;
      // Even for a strand with no job it waits for a chunk, which keeps it in step with the owners.
      for (int job = 0; job < std::max(1, strands_[i].jobs); ++job) block.chunks.push_back(strands_[i].chunk + job);
    }
    std::ranges::sort(block.chunks);
    block.chunks.erase(std::unique(block.chunks.begin(), block.chunks.end()), block.chunks.end());
    for (const int each : block.chunks) ++readers[each];
    most_jobs_ = std::max(most_jobs_, jobs);
    tiling_.slots = std::max(tiling_.slots, static_cast<int>(block.chunks.size()));
    tiling_.strands = std::max(tiling_.strands, block.end - block.first);
  }
  tiling_.chunk = chunk;
  tiling_.chunks = static_cast<int>(chunks_.size());
  tiling_.jobs = ceil_div(most_jobs_, warps);
  tiling_.addends = addends;
  tiling_.readers = std::ranges::max(readers);
  tiling_.rows = stage.result_width;
  tiling_.regular = std::ranges::min(readers) == tiling_.readers && tiling_.chunks * chunk == stage.operand_width &&
                    std::ranges::min(chunks_, {}, &Chunk::length).length == chunk;
  tiling_.direct = is_scaled(format) && tiling_.longest == 1 && std::ssize(strands_) == records_.back();
}

bool Division::deal(int capacity) {
  int next = 0;
  for (Block& block : blocks_) {
    block.first = next;
    for (int load = 0; next < std::ssize(strands_) && (load += std::max(1, strands_[next].jobs)) <= capacity;) ++next;
    block.end = next;
  }
  return next == std::ssize(strands_);
}

std::vector<int> Division::common_entries(bool lists_readers) const {
  std::vector<int> entries;
  for (const auto [position, length] : chunks_) entries.insert(entries.end(), {position, length});
  for (int chunk = 0; lists_readers && chunk < tiling_.chunks; ++chunk) {
    const std::size_t end = entries.size() + tiling_.readers;
    for (int block = 0; block < std::ssize(blocks_); ++block) {
      const std::vector<int>& own = blocks_[block].chunks;
      const auto slot = std::ranges::find(own, chunk);
      if (slot != own.end()) entries.push_back(block * tiling_.slots + static_cast<int>(slot - own.begin()));
    }
    entries.resize(end, -1);
  }
  return entries;
}

std::vector<int> Division::own_entries(int block) const {
  const auto& [first, end, chunks] = blocks_[block];
  std::vector<int> entries = {static_cast<int>(chunks.size()), end - first};
  entries.insert(entries.end(), chunks.begin(), chunks.end());
  entries.resize(tiling_.jobs_at());
  std::vector<int> strands;
  for (int i = first, jobs = 0; i < end; ++i) {
    const Strand& strand = strands_[i];
    for (int job = 0; job < strand.jobs; ++job) {
      const auto slot = std::ranges::find(chunks, strand.chunk + job) - chunks.begin();
      entries.insert(entries.end(), {strand.record + job, static_cast<int>(slot)});
    }
    strands.insert(strands.end(), {jobs, jobs + strand.jobs, strand.position * real_bytes(format_) / 16});
    jobs += strand.jobs;
  }
  entries.resize(tiling_.strands_at(warps_), -1);
  entries.insert(entries.end(), strands.begin(), strands.end());
  entries.resize(tiling_.strands_at(warps_) + 3 * tiling_.strands);
  return entries;
}

}  // namespace recurra::gpu::scan

// The launch of a kernel that keeps its weights on chip: a team of blocks for each tile of the batch.
#pragma once

#include <vector>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/support/launching.hpp"

namespace recurra::gpu {

// Teams of a grid, over all directions, at one block an SM. Zero if the device cannot run one.
inline int grid_teams_at_once(int team_blocks, const Task& task) {
  const int directions = task.problem.directions();
  return task.device().cooperates ? task.device().multiprocessors / (team_blocks * directions) * directions : 0;
}

// Of one direction in one launch: a team for each tile, or in a grid as many of those as the device holds.
inline unsigned launched_blocks(int team_blocks, int sequences, bool grid, const Task& task) {
  Index teams = divide_up(task.problem.batch, sequences);
  if (grid) teams = std::min<Index>(teams, grid_teams_at_once(team_blocks, task) / task.problem.directions());
  return narrow<unsigned>(teams * team_blocks, "the grid's size");
}

class Teams {
 public:
  // Throws if the device would refuse the launch.
  Teams(Runtime& runtime, const KernelSource& source, const LaunchShape& shape, int team_blocks, Index tiles)
      : runtime_(runtime),
        kernel_(load_kernel(runtime, source)),
        shape_(shape),
        team_blocks_(team_blocks),
        tiles_(tiles) {
    if (kernel_.resident(shape_) < (shape_.cooperative ? Index{shape_.blocks} * shape_.planes : 1))
      fail(ErrorKind::device, "the device refuses ", source.name, " in teams of ", counted(team_blocks, "block"));
  }

  // Gives each team of a grid a ring of two sets: first for the recurrent product, then for any projection.
  void add_ring(Index set_bytes) {
    rings_.emplace_back(ring_arena_, static_cast<int>(shape_.planes), 2 * shape_.blocks / team_blocks_, set_bytes / 4,
                        DataType::float32);
  }

  // Where some warps hand registers to others, those would wait for ever for any that the block was not launched with.
  void require_registers(const KernelSource& source) const {
    if (kernel_.usage().registers < register_limit(shape_.threads / 32))
      fail(ErrorKind::device, source.name, " was compiled with too few registers");
  }

  [[nodiscard]] Index ring_bytes() const { return ring_arena_.size(); }
  [[nodiscard]] Index tiles() const { return tiles_; }

  // For teams that have no ring.
  void launch_alone(const void* arguments, void* stream) const { kernel_.launch(shape_, arguments, stream); }

  template <class PassRecurrence>
  void launch(ResidentArguments<PassRecurrence>& arguments, void* rings, void* stream) const {
    if (!shape_.cooperative) return launch_alone(&arguments, stream);
    for (int direction = 0; direction < static_cast<int>(shape_.planes); ++direction) {
      arguments.recurrent[direction].ring = rings_.front().at(rings, direction);
      arguments.projection[direction].ring = rings_.back().at(rings, direction);
    }
    // A cooperative launch has no more blocks than the device holds at once, so a large batch takes several.
    const Index teams = shape_.blocks / team_blocks_;
    for (Index first = 0; first < tiles_; first += teams) {
      LaunchShape shape = shape_;
      shape.blocks = static_cast<unsigned>(std::min(teams, tiles_ - first) * team_blocks_);
      arguments.recurrence.first_tile = static_cast<int>(first);
      runtime_.zero(rings, ring_bytes(), stream);
      kernel_.launch(shape, &arguments, stream);
    }
  }

 private:
  const Runtime& runtime_;
  const Kernel& kernel_;
  LaunchShape shape_;
  int team_blocks_;
  Index tiles_;
  Arena ring_arena_;
  std::vector<Region> rings_;
};

}  // namespace recurra::gpu

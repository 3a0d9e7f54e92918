#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <random>
#include <string>
#include <vector>

#include "backends/gpu/vendor/runtime.hpp"
#include "gpu/emulator/fiber.hpp"
#include "gpu/emulator/pages.hpp"
#include "gpu/emulator/processor.hpp"

namespace recurra::gpu::emulator {

// Runs the clusters of one launch, one at a time, with a fiber for each thread. A warp, and then a block, runs as far
// ahead of the others as it can, and a send may arrive as late as it can, so that a missing wait gives a wrong result.
// The blocks of a cooperative launch run as one cluster a plane. scheduling.cpp has the scheduler, and instructions.cpp
// what kernels call.
class Cluster final : private Processor {
 public:
  Cluster(const DeviceProperties& device, const LaunchShape& shape, const EntryPoint& entry, const void* arguments,
          std::uint64_t seed);

  // Returns what went wrong, or nothing.
  std::string run(unsigned first_block, int plane);

 private:
  enum class State {
    runnable,
    at_collective,
    at_block_barrier,
    at_warps_barrier,
    at_cluster_barrier,
    at_arrivals,
    paused,
    exited
  };

  static constexpr unsigned char kPoison = 0xff;  // NaN in every floating-point type

  struct Copy {
    unsigned char* to;
    const void* from;
    int size, bytes;
    int commits_before;
  };

  struct Thread {
    Fiber fiber = nullptr;
    State state = State::runnable;
    int commits = 0;
    std::vector<Copy> copies{};  // started, but not yet awaited
  };

  struct Warp {
    std::uint32_t runnable = 0;  // a bit a lane
    int arrived = 0;
    Combine combine = nullptr;
    std::array<void*, kLanes> operands{};
  };

  // What an Mbarrier holds.
  struct Phase {
    std::int32_t bytes_due;
    std::uint32_t signature : 8;
    std::uint32_t parity : 1;
    std::uint32_t count : 11, arrived : 11;
  };

  struct Message {
    unsigned char* to;
    Phase* arrivals;
    int bytes;
    std::array<unsigned char, 16> value;
    const unsigned char* source = nullptr;  // if the value is to be read on delivery
    int sender = -1;                        // whose shared memory that is
  };

  struct Block {
    explicit Block(const LaunchShape& shape);

    Pages pages;
    unsigned char* shared;  // ends as near the guard as its alignment allows
    std::vector<std::array<char, 64>> scratch;
    std::vector<Thread> threads;
    std::vector<Warp> warps;
    std::vector<Message> inbox;  // sent, but not yet delivered
    int alive = 0;
    int at_barrier = 0;
    int at_warps_barrier = 0;
  };

  [[noreturn]] void fail(const char* problem, const char* file, unsigned line) override;
  void require_matrix_units(int capability) override;
  void warp_collective(void* operands, Combine combine) override;
  void multiply(bool bfloat16, Fragments& fragments) override;
  void sync_block() override;
  void sync_first_warps(int warps) override;
  void sync_cluster() override;
  void start_copy(void* shared, const void* global, int size, int bytes) override;
  void commit_copies() override;
  void await_copies(int pending) override;
  void note_post() override { idle_rounds_ = 0; }
  void pause() override;
  unsigned address_in(int rank, const void* local) override;
  void initialize(void* arrivals) override;
  void initialize_in_block(void* arrivals, int count) override;
  void start_fetch(void* shared, const void* global, int bytes, void* arrivals) override;
  void expect_bytes(void* arrivals, int bytes) override;
  void wait_for(void* arrivals, unsigned parity) override;
  void send(unsigned to, unsigned arrivals, const void* value, int bytes) override;
  void send_run(unsigned to, unsigned arrivals, const void* from, int bytes) override;

  [[noreturn]] void stop(const std::string& problem);
  void require_clusters();
  unsigned char* checked(unsigned address, int bytes);
  Phase& phase_at(unsigned address);
  void post(unsigned to, unsigned arrivals, Message message);
  static bool end_phase_if_due(Block& block, Phase& phase);
  static bool deliver(Block& block, const Message& message);

  static void start_thread();
  void exit_thread();
  void check_block_exit();
  void suspend(State state);
  static void wake(Block& block, State state);
  void open_barriers();

  void reset();
  bool chance(unsigned one_in) { return random_() % one_in == 0; }
  template <class Items, class Test>
  int pick(const Items& items, Test test);
  void run_block(int rank);
  void run_warp(int index);
  bool deliver_some();
  bool end_pauses();
  [[nodiscard]] std::string describe_deadlock() const;
  [[nodiscard]] std::string check_exit() const;

  Block& block() { return blocks_[rank_]; }
  Thread& thread() { return block().threads[position.thread]; }

  const DeviceProperties& device_;
  LaunchShape shape_;
  const EntryPoint& entry_;
  const void* arguments_;
  std::mt19937_64 random_;

  std::deque<Block> blocks_;
  unsigned first_block_ = 0;
  int rank_ = 0;  // of the block that is running
  int alive_ = 0;
  int at_barrier_ = 0;
  int idle_rounds_ = 0;  // times that every thread has waited, since the last post
  bool sends_are_late_ = false;
  Fiber scheduler_ = nullptr;
  std::string failure_;
};

}  // namespace recurra::gpu::emulator

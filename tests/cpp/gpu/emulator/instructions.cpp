#include <cstring>

#include "gpu/emulator/cluster.hpp"
#include "gpu/emulator/matrix_unit.hpp"

namespace recurra::gpu::emulator {
namespace {

// A cluster address is (rank + 1) * kWindow + offset.
constexpr unsigned kWindow = 1 << 24;
constexpr std::uint8_t kInitialized = 0xa2;
constexpr int kMostBytesDue = (1 << 20) - 1;

}  // namespace

void Cluster::fail(const char* problem, const char* file, unsigned line) {
  stop(text(problem, " at ", file, ':', line));
}

void Cluster::require_matrix_units(int capability) {
  if (device_.capability < capability) stop(text(device_.architecture, " lacks the matrix units of sm_", capability));
}

void Cluster::require_clusters() {
  if (shape_.cooperative) stop("a cooperative launch has no clusters");
  if (!device_.clusters) stop(text(device_.architecture, " has no clusters"));
}

void Cluster::warp_collective(void* operands, Combine combine) {
  Block& own = block();
  const int first = position.thread / kLanes * kLanes;
  Warp& warp = own.warps[first / kLanes];
  if (warp.arrived > 0 && warp.combine != combine) stop("the lanes of a warp are in different collectives");
  warp.combine = combine;
  warp.operands[position.thread - first] = operands;
  if (++warp.arrived < kLanes) return suspend(State::at_collective);

  combine(warp.operands.data());
  warp.arrived = 0;
  warp.runnable = ~0U;
  for (int lane = 0; lane < kLanes; ++lane) own.threads[first + lane].state = State::runnable;
  suspend(State::runnable);
}

void Cluster::multiply(bool bfloat16, Fragments& fragments) {
  require_matrix_units(bfloat16 ? 80 : 75);
  warp_collective(&fragments, bfloat16 ? multiply_bfloat16 : multiply_float16);
}

void Cluster::sync_block() {
  ++block().at_barrier;
  suspend(State::at_block_barrier);
}

void Cluster::sync_first_warps(int warps) {
  if (position.thread >= warps * kLanes)
    stop(text("it is not in the first ", warps, " warps, but comes to their barrier"));
  if (++block().at_warps_barrier < warps * kLanes) return suspend(State::at_warps_barrier);
  block().at_warps_barrier = 0;
  thread().state = State::at_warps_barrier;
  wake(block(), State::at_warps_barrier);
  suspend(State::runnable);
}

void Cluster::sync_cluster() {
  require_clusters();
  ++at_barrier_;
  suspend(State::at_cluster_barrier);
}

// A copy may land at any time until it is awaited, so its place is poisoned at once, and filled only then.
void Cluster::start_copy(void* shared, const void* global, int size, int bytes) {
  if (bytes < 0 || bytes > size) stop(text("a copy of ", size, " bytes cannot read ", bytes));
  if (reinterpret_cast<std::uintptr_t>(global) % size != 0)
    stop(text("misaligned source of a copy of ", size, " bytes"));
  unsigned char* to = checked(address_in(-1, shared), size);
  std::memset(to, kPoison, size);
  thread().copies.push_back({to, global, size, bytes, thread().commits});
}

void Cluster::commit_copies() { ++thread().commits; }

void Cluster::await_copies(int pending) {
  Thread& own = thread();
  auto copy = own.copies.begin();
  for (; copy != own.copies.end() && copy->commits_before < own.commits - pending; ++copy) {
    std::memset(copy->to, 0, copy->size);
    if (copy->bytes > 0) std::memcpy(copy->to, copy->from, copy->bytes);
  }
  own.copies.erase(own.copies.begin(), copy);
}

void Cluster::pause() {
  if (!shape_.cooperative) stop("it waits for another block, in a launch that is not cooperative");
  suspend(State::paused);
}

unsigned Cluster::address_in(int rank, const void* local) {
  if (rank >= 0) require_clusters();
  // Like the instruction, this only computes: the address is checked when it is used.
  const auto offset = static_cast<unsigned>(static_cast<const unsigned char*>(local) - block().shared);
  return ((rank < 0 ? rank_ : rank) + 1) * kWindow + offset;
}

unsigned char* Cluster::checked(unsigned address, int bytes) {
  const int rank = static_cast<int>(address / kWindow) - 1;
  const auto offset = static_cast<int>(address % kWindow);
  if (rank < 0 || rank >= shape_.cluster || offset + bytes > shape_.shared_bytes) {
    stop(text(bytes, " bytes at ", offset, " in rank ", rank, " are outside the shared memory of ", shape_.cluster,
              " blocks of ", shape_.shared_bytes, " bytes"));
  }
  if (offset % bytes != 0) stop(text("misaligned access of ", bytes, " bytes at ", offset, " in shared memory"));
  return blocks_[rank].shared + offset;
}

Cluster::Phase& Cluster::phase_at(unsigned address) {
  static_assert(sizeof(Phase) == 8);
  auto& phase = *reinterpret_cast<Phase*>(checked(address, sizeof(Phase)));
  if (phase.signature != kInitialized) stop("the arrivals are not initialized, or have been overwritten");
  return phase;
}

void Cluster::initialize(void* arrivals) {
  require_clusters();
  initialize_in_block(arrivals, 1);
}

void Cluster::initialize_in_block(void* arrivals, int count) {
  const Phase first = {0, kInitialized, 0, static_cast<std::uint32_t>(count), 0};
  std::memcpy(checked(address_in(-1, arrivals), sizeof first), &first, sizeof first);
}

bool Cluster::end_phase_if_due(Block& block, Phase& phase) {
  if (phase.arrived < phase.count || phase.bytes_due != 0) return false;
  phase.parity ^= 1;
  phase.arrived = 0;
  wake(block, State::at_arrivals);
  return true;
}

void Cluster::expect_bytes(void* arrivals, int bytes) {
  Phase& phase = phase_at(address_in(-1, arrivals));
  if (phase.arrived == phase.count) stop("expect_bytes is called twice in one phase");
  if (bytes < 0 || bytes > kMostBytesDue) stop(text("a phase cannot expect ", bytes, " bytes"));
  ++phase.arrived;
  phase.bytes_due += bytes;
  end_phase_if_due(block(), phase);
}

// A thread that sleeps through two phases misses both, as it would on the hardware.
void Cluster::wait_for(void* arrivals, unsigned parity) {
  if (parity > 1) stop(text("a phase's parity is 0 or 1, not ", parity));
  while (phase_at(address_in(-1, arrivals)).parity == parity) suspend(State::at_arrivals);
}

void Cluster::send(unsigned to, unsigned arrivals, const void* value, int bytes) {
  Message message{};
  message.bytes = bytes;
  std::memcpy(message.value.data(), value, bytes);
  post(to, arrivals, message);
}

void Cluster::send_run(unsigned to, unsigned arrivals, const void* from, int bytes) {
  if (bytes <= 0 || bytes % 16 != 0) stop(text("a run of ", bytes, " bytes is sent, which is no multiple of 16"));
  for (int offset = 0; offset < bytes; offset += 16) {
    Message message{};
    message.bytes = 16;
    message.source = checked(address_in(-1, from) + offset, 16);
    message.sender = rank_;
    post(to + offset, arrivals, message);
  }
}

// Its place is poisoned until it lands.
void Cluster::start_fetch(void* shared, const void* global, int bytes, void* arrivals) {
  if (bytes <= 0 || (bytes | reinterpret_cast<std::uintptr_t>(global)) % 16 != 0) stop("a fetch is misaligned");
  checked(address_in(-1, shared) + bytes - 16, 16);
  const Message message = {checked(address_in(-1, shared), 16),
                           &phase_at(address_in(-1, arrivals)),
                           bytes,
                           {},
                           static_cast<const unsigned char*>(global)};
  std::memset(message.to, kPoison, bytes);
  if (sends_are_late_) {
    block().inbox.push_back(message);
  } else {
    deliver(block(), message);
  }
}

void Cluster::post(unsigned to, unsigned arrivals, Message message) {
  require_clusters();
  message.to = checked(to, message.bytes);
  message.arrivals = &phase_at(arrivals);
  if (to / kWindow != arrivals / kWindow) stop("a value and its arrivals are sent to different blocks");

  Block& target = blocks_[to / kWindow - 1];
  if (target.alive == 0) stop(text("a send goes to rank ", to / kWindow - 1, ", which has exited"));
  if (sends_are_late_) {
    target.inbox.push_back(message);
  } else {
    deliver(target, message);
  }
}

// Returns whether it ended a phase.
bool Cluster::deliver(Block& block, const Message& message) {
  std::memcpy(message.to, message.source != nullptr ? message.source : message.value.data(), message.bytes);
  message.arrivals->bytes_due -= message.bytes;
  return end_phase_if_due(block, *message.arrivals);
}

}  // namespace recurra::gpu::emulator

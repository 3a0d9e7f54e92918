// What a compiled kernel asks of the emulator. Kernels include this file, so it includes nothing.
#pragma once

namespace recurra::gpu::emulator {

constexpr int kLanes = 32;

// Of the thread that is running.
struct Position {
  int thread = 0;
  unsigned block = 0;
  unsigned blocks = 0;
  int plane = 0;
  unsigned char* shared = nullptr;
  void* scratch = nullptr;  // the block's, with 64 bytes a thread, for AMD's matrix instructions
};

// One lane's registers in mma.m16n8k16.
struct Fragments {
  float sum[4];
  unsigned a[4];
  unsigned b[2];
};

// Is given every lane's operands, once all have arrived, and writes each lane's results among them.
using Combine = void (*)(void* const* lanes);

class Processor {
 public:
  Position position;

  // Stops the launch, which throws.
  [[noreturn]] virtual void fail(const char* problem, const char* file, unsigned line) = 0;
  virtual void require_matrix_units(int capability) = 0;  // that came with this one

  virtual void warp_collective(void* operands, Combine combine) = 0;
  virtual void multiply(bool bfloat16, Fragments& fragments) = 0;

  virtual void sync_block() = 0;
  virtual void sync_first_warps(int warps) = 0;
  virtual void sync_cluster() = 0;

  // Of `size` bytes, of which those past `bytes` become zeros.
  virtual void start_copy(void* shared, const void* global, int size, int bytes) = 0;
  virtual void commit_copies() = 0;
  virtual void await_copies(int pending) = 0;

  // Between the blocks of a cooperative launch.
  virtual void note_post() = 0;
  virtual void pause() = 0;

  // A negative rank means this block.
  virtual unsigned address_in(int rank, const void* local) = 0;
  virtual void initialize(void* arrivals) = 0;
  virtual void initialize_in_block(void* arrivals, int count) = 0;
  virtual void start_fetch(void* shared, const void* global, int bytes, void* arrivals) = 0;
  virtual void expect_bytes(void* arrivals, int bytes) = 0;
  virtual void wait_for(void* arrivals, unsigned parity) = 0;
  virtual void send(unsigned to, unsigned arrivals, const void* value, int bytes) = 0;
  virtual void send_run(unsigned to, unsigned arrivals, const void* from, int bytes) = 0;

 protected:
  ~Processor() = default;
};

// What a compiled kernel exports, under its name.
struct EntryPoint {
  int threads;
  void (*run)(Processor* processor, const void* arguments);
};

}  // namespace recurra::gpu::emulator

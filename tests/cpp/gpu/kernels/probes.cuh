// Small kernels that show what a vendor does. The sound ones run on the emulator and on a GPU alike.
#pragma once

#include "device.cuh"

namespace recurra::gpu {

struct Probe {
  static constexpr int threads = 64;
  struct Arguments {
    const void* in;
    void* out;
    int option;
  };

  static unsigned* shared_words() { return reinterpret_cast<unsigned*>(shared_memory()); }
  static unsigned& own_word(const Arguments& arguments) {
    return static_cast<unsigned*>(
        arguments.out)[(plane_index() * block_count() + block_index()) * threads + thread_index()];
  }
};

// Each thread writes its index in the grid, by way of the next warp's shared memory. Option 1 leaves the barrier out.
struct PassAround : Probe {
  static void run(const Arguments& arguments) {
    const int thread = thread_index();
    shared_words()[thread ^ 32] = (plane_index() * block_count() + block_index()) * threads + (thread ^ 32);
    if (arguments.option == 0) sync_block();
    own_word(arguments) = shared_words()[thread];
  }
};

// out = 1000 * the warp's largest `in` + the `in` of the lane five further on.
struct WarpExchange : Probe {
  static void run(const Arguments& arguments) {
    const unsigned value = static_cast<const unsigned*>(arguments.in)[thread_index()];
    const unsigned largest = warp_max(value);
    own_word(arguments) = 1000 * largest + shuffle(value, (thread_index() + 5) % 32);
  }
};

// out[16, 8] += a[16, 16] . b[16, 8], for one warp; `in` is a, then b.
template <class Type>
struct MatrixProduct : Probe {
  static void run(const Arguments& arguments) {
    const auto* a = static_cast<const float*>(arguments.in);
    const float* b = a + 256;
    const int group = thread_index() / 4;
    const int pair = thread_index() % 4 * 2;
    const auto of_a = [&](int row, int k) { return round_pair(Type{}, a[row * 16 + k], a[row * 16 + k + 1]); };
    const auto of_b = [&](int k) { return round_pair(Type{}, b[k * 8 + group], b[(k + 1) * 8 + group]); };
    float* top = static_cast<float*>(arguments.out) + group * 8 + pair;
    float* bottom = top + 64;
    float sum[4] = {top[0], top[1], bottom[0], bottom[1]};
    multiply(Type{}, sum, {of_a(group, pair), of_a(group + 8, pair), of_a(group, pair + 8), of_a(group + 8, pair + 8)},
             of_b(pair), of_b(pair + 8));
    top[0] = sum[0];
    top[1] = sum[1];
    bottom[0] = sum[2];
    bottom[1] = sum[3];
  }
};

// Each thread rounds one float to both 16-bit types, and writes the two results widened again.
struct Rounding : Probe {
  static void run(const Arguments& arguments) {
    const float value = static_cast<const float*>(arguments.in)[thread_index()];
    Half half;
    BFloat16 bfloat;
    round_into(half, value);
    round_into(bfloat, value);
    static_cast<float*>(arguments.out)[2 * thread_index()] = widen(half);
    static_cast<float*>(arguments.out)[2 * thread_index() + 1] = widen(bfloat);
  }
};

// Each thread starts with its index in the cluster. In each round it sends its value to every block, and takes the
// sum of those of the threads at its place in them. Option 1 leaves the wait out.
template <int kBlocks>
struct AllToAll : Probe {
  static constexpr int kRounds = 5;

  static void run(const Arguments& arguments) {
    auto* arrivals = reinterpret_cast<Mbarrier*>(shared_memory());
    const int thread = thread_index();
    const int rank = static_cast<int>(block_index() % kBlocks);
    if (thread < 2) initialize(arrivals + thread);
    sync_cluster();

    unsigned value = rank * threads + thread;
    for (int round = 0; round < kRounds; ++round) {
      Mbarrier* these = arrivals + round % 2;
      unsigned* slots = shared_words() + 4 + round % 2 * kBlocks * threads + thread;
      if (thread == 0) expect_bytes(these, 4 * kBlocks * threads);
      for (int to = 0; to < kBlocks; ++to) send(address_in(to, slots + rank * threads), address_in(to, these), value);
      if (arguments.option == 0) wait_for(these, round / 2 % 2);
      value = 0;
      for (int from = 0; from < kBlocks; ++from) value += slots[from * threads];
    }
    own_word(arguments) = value;
  }
};

// For two blocks. Each thread copies three bytes of its word of `in` to shared memory, and takes what the thread at its
// place in the other block copied. Option 1 awaits one commit too few.
struct CopyAndSwap : Probe {
  static void run(const Arguments& arguments) {
    auto* arrivals = reinterpret_cast<Mbarrier*>(shared_memory());
    unsigned* own = shared_words() + 4;
    unsigned* received = own + threads;
    const int thread = thread_index();
    const int other = 1 - static_cast<int>(block_index());
    if (thread == 0) initialize(arrivals);
    sync_cluster();

    copy_bytes(own + thread, static_cast<const unsigned*>(arguments.in) + block_index() * threads + thread, 3);
    commit_copies();
    commit_copies();
    arguments.option == 0 ? await_copies<1>() : await_copies<2>();
    release_to_copies();
    sync_first_warps<2>();
    if (thread == 0) {
      expect_bytes(arrivals, 4 * threads);
      send(address_in(other, received), address_in(other, arrivals), own, 4 * threads);
    }
    wait_for(arrivals, 0);
    own_word(arguments) = received[thread];
    sync_cluster();
    await_copies<0>();
  }
};

// Each option is one mistake.
struct Mistakes : Probe {
  static void run(const Arguments& arguments) {
    auto* arrivals = reinterpret_cast<Mbarrier*>(shared_memory());
    const int thread = thread_index();
    const bool first = block_index() == 0 && thread == 0;
    if (thread == 0) initialize(arrivals);
    if (arguments.option != 0) sync_cluster();
    const ClusterAddress slot = address_in(1, shared_words() + 4);
    switch (arguments.option) {
      case 0:  // sends before the other block is ready
      case 1:  // sends to a block that does not wait for it
        if (first) send(slot, address_in(1, arrivals), 1U);
        break;
      case 2:  // waits for what nobody sends
        if (thread == 0) expect_bytes(arrivals, 4);
        wait_for(arrivals, 0);
        break;
      case 3:  // leaves a lane out of a collective
        if (thread != 7) shuffle(0, 0);
        break;
      case 4:
        *static_cast<Words4*>(arguments.out) = *reinterpret_cast<const Words4*>(shared_words() + 1 + thread % 2);
        break;
      case 5:
        if (first) send(slot + 4096, address_in(1, arrivals), 1U);
        break;
      case 6:  // writes the byte that `in` names
        shared_memory()[*static_cast<const int*>(arguments.in)] = 0;
        break;
      case 7:  // reads what nobody wrote
        own_word(arguments) = shared_words()[4];
        break;
      default:  // expects twice
        if (thread < 2) expect_bytes(arrivals, 4);
    }
  }
};

}  // namespace recurra::gpu

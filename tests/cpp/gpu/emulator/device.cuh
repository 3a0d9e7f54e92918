// The names of src/backends/gpu/vendor/cuda/device.cuh, with the same meanings, for kernels that run on the emulator.
#pragma once

#include "gpu/emulator/entry.cuh"
#include "gpu/emulator/numbers.hpp"

#define RECURRA_KERNEL RECURRA_EMULATED_KERNEL
#define RECURRA_INLINE inline
#define RECURRA_UNROLL
#define RECURRA_NO_UNROLL

namespace recurra::gpu::emulator {

// Every lane passes its operands, and `combine` then sees those of all 32.
template <class Operands, void (*combine)(Operands* const* lanes)>
void across_warp(Operands& operands) {
  current->warp_collective(&operands, [](void* const* lanes) { combine(reinterpret_cast<Operands* const*>(lanes)); });
}

struct Shuffle {
  unsigned value, lane, result;

  static void combine(Shuffle* const* lanes) {
    for (int i = 0; i < kLanes; ++i) lanes[i]->result = lanes[lanes[i]->lane % kLanes]->value;
  }
};

inline void share_largest(unsigned* const* lanes) {
  unsigned largest = 0;
  for (int i = 0; i < kLanes; ++i) largest = *lanes[i] > largest ? *lanes[i] : largest;
  for (int i = 0; i < kLanes; ++i) *lanes[i] = largest;
}

// One lane's registers in mma.m16n8k8. Lane 4g + q has two of the depth: of rows g and g + 8 in a, and of column g in
// b.
template <class V>
struct ShallowFragments {
  V* sum;
  const V (*a)[2];
  const V* b;

  static void combine(ShallowFragments* const* lanes) {
    for (int i = 0; i < kLanes * 4; ++i) {
      const int lane = i / 4;
      const int column = lane % 4 * 2 + i % 2;
      V sum = 0;
      for (int k = 0; k < 8; ++k)
        sum += lanes[lane / 4 * 4 + k / 2]->a[i % 4 / 2][k % 2] * lanes[column * 4 + k / 2]->b[k % 2];
      lanes[lane]->sum[i % 4] += sum;
    }
  }

  void multiply() {
    current->require_matrix_units(80);
    across_warp<ShallowFragments, combine>(*this);
  }
};

inline float flush(float x) { return __builtin_fabsf(x) < 0x1p-126F ? x * 0 : x; }

}  // namespace recurra::gpu::emulator

namespace recurra::gpu {

struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};
struct alignas(16) Words4 {
  unsigned x, y, z, w;
};

// Position

inline int thread_index() { return emulator::current->position.thread; }
inline unsigned block_index() { return emulator::current->position.block; }
inline unsigned block_count() { return emulator::current->position.blocks; }
inline int plane_index() { return emulator::current->position.plane; }
inline unsigned char* shared_memory() { return emulator::current->position.shared; }

// Numbers

inline unsigned bits_of(float value) { return emulator::to_bits(value); }
inline float float_of(unsigned bits) { return emulator::from_bits(bits); }
inline unsigned long long bits_of(double value) { return __builtin_bit_cast(unsigned long long, value); }
inline double double_of(unsigned long long bits) { return __builtin_bit_cast(double, bits); }
inline float magnitude_of(float value) { return __builtin_fabsf(value); }
inline bool sign_bit(float value) { return __builtin_signbit(value) != 0; }
inline bool sign_bit(double value) { return __builtin_signbit(value) != 0; }

inline long long wide_product(int a, int b) { return static_cast<long long>(a) * b; }

inline float widen(Half value) { return emulator::from_float16(value.bits); }
inline float widen(BFloat16 value) { return emulator::from_bfloat16(value.bits); }

inline void round_into(Half& out, float value) { out.bits = emulator::to_float16(value); }
inline void round_into(BFloat16& out, float value) { out.bits = emulator::to_bfloat16(value); }
inline unsigned round_pair(Half /*type*/, float low, float high) {
  return emulator::to_float16(low) | static_cast<unsigned>(emulator::to_float16(high)) << 16;
}
inline unsigned round_pair(BFloat16 /*type*/, float low, float high) {
  emulator::current->require_matrix_units(80);
  return emulator::to_bfloat16(low) | static_cast<unsigned>(emulator::to_bfloat16(high)) << 16;
}

inline unsigned larger_halves(unsigned a, unsigned b) {
  const auto larger = [&](unsigned mask) { return (a & mask) < (b & mask) ? b & mask : a & mask; };
  return larger(0x7fff0000) | larger(0x7fff) | ((a ^ b) & 0x80008000);
}
inline float settled(float value) { return value; }
inline unsigned char* settled_in_shared(unsigned char* pointer) { return pointer; }

inline float exact_tanh(float x) { return __builtin_tanhf(x); }

// Keeps 13 bits: better than the hardware's worst case, but coarse enough to show a kernel that needs it exact.
inline float fast_tanh(float x) { return emulator::round_mantissa(__builtin_tanhf(x), 10); }
inline float fast_exp2(float x) { return emulator::flush(__builtin_exp2f(x)); }
inline float fast_reciprocal(float x) { return emulator::flush(1 / emulator::flush(x)); }

// Global memory

template <class T>
void store_global(T* to, const T& value) {
  *to = value;
}

template <class T>
T* advanced(T* pointer, int count, int bytes) {
  return (T*)((const char*)pointer + wide_product(count, bytes));
}
template <class Register, class Stored>
void load_if(bool wanted, Register& value, const Stored* from) {
  if (wanted) value = *from;
}
template <class Register, class Stored>
void store_if(bool wanted, Stored* to, Register value) {
  if (wanted) *to = static_cast<Stored>(value);
}

inline void post(Words4* to, const Words4& value) {
  *to = value;
  emulator::current->note_post();
}
inline void peek_if(bool wanted, Words4& value, const Words4* from) {
  if (wanted) value = *from;
}
inline void post(unsigned long long* to, unsigned long long word) {
  *to = word;
  emulator::current->note_post();
}
inline unsigned long long peek(const unsigned long long* from) { return *from; }
template <class Done>
void poll_until(Done done) {
  while (!done()) emulator::current->pause();
}

inline void copy_bytes(unsigned* shared, const void* global, int bytes) {
  emulator::current->start_copy(shared, global, 4, bytes);
}
inline void copy_16_bytes(Words4* shared, const void* global, bool exists) {
  emulator::current->start_copy(shared, global, 16, exists ? 16 : 0);
}
inline void commit_copies() { emulator::current->commit_copies(); }
template <int kPending>
void await_copies() {
  emulator::current->await_copies(kPending);
}

// Warps

inline unsigned shuffle(unsigned value, int lane) {
  emulator::Shuffle operands = {value, static_cast<unsigned>(lane), 0};
  emulator::across_warp<emulator::Shuffle, emulator::Shuffle::combine>(operands);
  return operands.result;
}
inline unsigned transposed_in_warp(unsigned pair) {
  const int g = thread_index() % 32 / 4, q = thread_index() % 4;
  const auto of_row = [&](int row) { return shuffle(pair, 4 * row + g / 2) >> g % 2 * 16 & 0xffff; };
  const unsigned low = of_row(2 * q);
  return low | of_row(2 * q + 1) << 16;
}
inline void sync_warp() {
  emulator::current->warp_collective(nullptr, [](void* const* /*lanes*/) {});
}
// On a GPU these are shuffles, so here too all lanes must come.
inline int pinned(int value) {
  sync_warp();
  return value;
}
inline unsigned char* pinned_in_shared(unsigned char* pointer) {
  sync_warp();
  return pointer;
}
inline unsigned zero_after(unsigned /*value*/) { return 0; }
inline bool any_lane(bool value) {
  unsigned any = value ? 1 : 0;
  emulator::across_warp<unsigned, emulator::share_largest>(any);
  return any != 0;
}
inline unsigned warp_max(unsigned value) {
  emulator::across_warp<unsigned, emulator::share_largest>(value);
  return value;
}

namespace emulator {
inline void multiply(bool bfloat16, float (&sum)[4], const Words4& a, unsigned b0, unsigned b1) {
  Fragments fragments = {{sum[0], sum[1], sum[2], sum[3]}, {a.x, a.y, a.z, a.w}, {b0, b1}};
  current->multiply(bfloat16, fragments);
  __builtin_memcpy(sum, fragments.sum, sizeof fragments.sum);
}
}  // namespace emulator

inline void multiply(Half /*type*/, float (&sum)[4], const Words4& a, unsigned b0, unsigned b1) {
  emulator::multiply(false, sum, a, b0, b1);
}
inline void multiply(BFloat16 /*type*/, float (&sum)[4], const Words4& a, unsigned b0, unsigned b1) {
  emulator::multiply(true, sum, a, b0, b1);
}

inline void multiply(double (&sum)[4], const double (&a)[2][2], const double (&b)[2]) {
  emulator::ShallowFragments<double>{sum, a, b}.multiply();
}

struct Tf32 {};
inline void multiply(Tf32 /*type*/, float (&sum)[4], const Words4& a, unsigned b0, unsigned b1) {
  const auto cut = [](unsigned bits) { return float_of(bits & 0xffffe000U); };
  const float rows[2][2] = {{cut(a.x), cut(a.z)}, {cut(a.y), cut(a.w)}};
  const float column[2] = {cut(b0), cut(b1)};
  emulator::ShallowFragments<float>{sum, rows, column}.multiply();
}

// Blocks and clusters

inline void sync_block() { emulator::current->sync_block(); }
template <int kWarps>
void sync_roles() {
  emulator::current->sync_block();
}
template <int kWarps>
void sync_first_warps() {
  emulator::current->sync_first_warps(kWarps);
}

template <int kWarps>
void sync_first_roles() {
  sync_first_warps<kWarps>();
}

template <int kCount>
void lower_registers() {
  static_assert(kCount >= 24 && kCount <= 256 && kCount % 8 == 0);
  sync_warp();
}
template <int kCount>
void raise_registers() {
  lower_registers<kCount>();
}

inline void sync_cluster() { emulator::current->sync_cluster(); }

using ClusterAddress = unsigned;

inline unsigned shared_address(const void* local) { return emulator::current->address_in(-1, local); }
inline ClusterAddress address_in(int rank, const void* local) { return emulator::current->address_in(rank, local); }

struct alignas(8) Mbarrier {
  unsigned long long state;
};

inline void initialize(Mbarrier* arrivals) { emulator::current->initialize(arrivals); }
inline void expect_bytes(Mbarrier* arrivals, int bytes) { emulator::current->expect_bytes(arrivals, bytes); }
inline void wait_for(Mbarrier* arrivals, unsigned parity) { emulator::current->wait_for(arrivals, parity); }

inline void send(ClusterAddress to, ClusterAddress arrivals, unsigned value) {
  emulator::current->send(to, arrivals, &value, sizeof value);
}
inline void send(ClusterAddress to, ClusterAddress arrivals, const Words4& value) {
  emulator::current->send(to, arrivals, &value, sizeof value);
}
inline void send(ClusterAddress to, ClusterAddress arrivals, const void* from, int bytes) {
  emulator::current->send_run(to, arrivals, from, bytes);
}
inline void release_to_copies() {}

// Hopper's pipelines

inline void initialize_in_block(Mbarrier* arrivals, int count) {
  emulator::current->initialize_in_block(arrivals, count);
}
inline void arrive(Mbarrier* arrivals) { expect_bytes(arrivals, 0); }
inline void start_fetch(void* shared, const void* global, int bytes, Mbarrier* arrivals) {
  emulator::current->start_fetch(shared, global, bytes, arrivals);
}
inline void bring_to_cache(const void* /*global*/) {}
inline void count_up(unsigned* count) {
  ++*count;
  emulator::current->note_post();
}
inline unsigned read_count(const unsigned* count) { return *count; }
inline void acquire_for_fetches() {}
inline unsigned count_one_more(unsigned* count) { return (*count)++; }
inline float round_to_tf32(float value) {
  return value != value ? value : float_of((bits_of(value) + 0x1000) & ~0x1fffU);
}

template <int kRows, class T, int kCount>
void start_product(T /*type*/, float (&sums)[kCount], const void* rows, const void* columns) {
  static_assert(kCount % 8 == 0 && kCount <= 128);
  emulator::current->require_matrix_units(90);
  if ((shared_address(rows) | shared_address(columns)) % 16 != 0)
    emulator::current->fail("a product's operand is misaligned", __FILE__, __LINE__);
  constexpr int kPiece = 16 / sizeof(T);
  const auto at = [](const void* matrix, int height, int row, int k) {
    const T value = static_cast<const T*>(matrix)[(k / kPiece * height + row) * kPiece + k % kPiece];
    if constexpr (sizeof(T) == 4) {
      return float_of(bits_of(value) & ~0x1fffU);
    } else {
      return widen(value);
    }
  };
  const int lane = thread_index() % 32;
  for (int i = 0; i < kCount; ++i) {
    const int row = thread_index() / 32 % 4 * 16 + lane / 4 + i % 4 / 2 * 8;
    for (unsigned k = 0; k < 128 / sizeof(T); ++k)
      sums[i] += at(rows, kRows, row, k) * at(columns, 2 * kCount, i / 4 * 8 + lane % 4 * 2 + i % 2, k);
  }
}
template <int kPending, int kCount>
void await_products(float (&/*sums*/)[kCount]) {
  sync_warp();
}

}  // namespace recurra::gpu

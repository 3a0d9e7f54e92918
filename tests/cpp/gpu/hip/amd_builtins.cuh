// AMD's built-ins that src/backends/gpu/vendor/hip/device.cuh uses, for the compilers of processors that lack them. The
// includer has defined threadIdx, __syncthreads(), and in namespace pretend: to_float16(), from_float16(), and
// block_scratch(), which is 64 bytes for each thread of the block.
//
// The matrix instructions follow the layouts in AMD's Matrix Instruction Calculator, and know nothing of Recurra's own
// maps. Every thread of the block must come to each together.

namespace pretend {

struct Float16 {
  unsigned short bits;

  Float16() = default;
  explicit Float16(float value) : bits(to_float16(value)) {}
  explicit operator float() const { return from_float16(bits); }
};

struct BFloat16 {
  unsigned short bits;

  explicit operator float() const { return __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16); }
};

template <class T, int kCount>
struct Vector {
  T of[kCount];

  T operator[](int i) const { return of[i]; }
};

// Calls function(the operands of each lane of this thread's wave, its own lane).
template <int kLanes, class Operand, class Function>
void across_wave(const Operand& a, const Operand& b, Function function) {
  struct Operands {
    Operand a, b;
  };
  auto* of_threads = static_cast<Operands*>(block_scratch());
  const auto thread = static_cast<int>(threadIdx.x);
  of_threads[thread] = {a, b};
  __syncthreads();
  function(of_threads + thread / kLanes * kLanes, thread % kLanes);
  __syncthreads();
}

// A[i][k] is element k % 4 of lane i + 16 (k / 4), and B[k][j] likewise of lane j + 16 (k / 4). D[i][j] is element i %
// 4 of lane j + 16 (i / 4).
template <class T>
Vector<float, 4> mfma(const Vector<T, 4>& a, const Vector<T, 4>& b, Vector<float, 4> d, int /*cbsz*/, int /*abid*/,
                      int /*blgp*/) {
  across_wave<64>(a, b, [&](const auto* lanes, int lane) {
    for (int e = 0; e < 4; ++e) {
      const int i = lane / 16 * 4 + e;
      for (int k = 0; k < 16; ++k)
        d.of[e] += static_cast<float>(lanes[i + k / 4 * 16].a[k % 4]) *
                   static_cast<float>(lanes[lane % 16 + k / 4 * 16].b[k % 4]);
    }
  });
  return d;
}

// A[i][k] is element k of lanes i and i + 16, and B[k][j] likewise of lanes j and j + 16. D[i][j] is element i / 2 of
// lane j + 16 (i % 2). Each half of the wave reads its own copy here, so a copy that differs gives a wrong result.
template <class T>
Vector<float, 8> wmma(const Vector<T, 16>& a, const Vector<T, 16>& b, Vector<float, 8> d) {
  across_wave<32>(a, b, [&](const auto* lanes, int lane) {
    for (int e = 0; e < 8; ++e) {
      const int i = 2 * e + lane / 16;
      for (int k = 0; k < 16; ++k)
        d.of[e] += static_cast<float>(lanes[i + lane / 16 * 16].a[k]) * static_cast<float>(lanes[lane].b[k]);
    }
  });
  return d;
}

}  // namespace pretend

// NOLINTBEGIN(bugprone-reserved-identifier)
#define _Float16 ::pretend::Float16
#define __builtin_amdgcn_mfma_f32_16x16x16f16 ::pretend::mfma<::pretend::Float16>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k ::pretend::mfma<::pretend::BFloat16>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 ::pretend::wmma<::pretend::Float16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 ::pretend::wmma<::pretend::BFloat16>
// NOLINTEND(bugprone-reserved-identifier)

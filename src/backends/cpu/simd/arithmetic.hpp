#pragma once

#include "backends/cpu/simd/functions.hpp"

namespace recurra::cpu::simd {

// The operations of cell programs, each over a strip of numbers.
template <class S>
class ProgramArithmetic {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Math = Functions<S>;
  using Op = cell::Op;

  template <Op Which>
  [[gnu::always_inline]] static Vector binary(Vector a, Vector b) {
    const Vector one = S::splat(1);
    switch (Which) {
      case Op::add:
        return a + b;
      case Op::subtract:
        return a - b;
      case Op::multiply:
        return a * b;
      case Op::divide:
        return a / b;
      case Op::maximum:
        return (a > b) | (a != a) ? a : b;  // NOLINT(misc-redundant-expression): it finds NaN
      case Op::minimum:
        return (a < b) | (a != a) ? a : b;  // NOLINT(misc-redundant-expression)
      case Op::less:
        return a < b ? one : Vector{};
      case Op::less_equal:
        return a <= b ? one : Vector{};
      default:
        static_assert(Which <= Op::equal && Which != Op::power);
        return a == b ? one : Vector{};
    }
  }

  template <Op Which>
  [[gnu::always_inline]] static Vector unary(Vector x) {
    if constexpr (Which == Op::sigmoid) {
      return Math::sigmoid(x);
    } else if constexpr (Which == Op::tanh) {
      return Math::tanh(x);
    } else if constexpr (Which == Op::exp) {
      return Math::exp(x);
    } else if constexpr (Which == Op::expm1) {
      return Math::expm1(x);
    } else if constexpr (Which == Op::log) {
      return Math::log(x);
    } else if constexpr (Which == Op::log1p) {
      return Math::log1p(x);
    } else if constexpr (Which == Op::erf) {
      return Math::erf(x);
    } else if constexpr (Which == Op::sin || Which == Op::cos) {
      return Math::template sine < Which == Op::cos ? 1 : 0 > (x);
    } else if constexpr (Which == Op::round) {
      return Math::round(x);
    } else {
      static_assert(Which == Op::copy);
      return x;
    }
  }

  // What is left to the C library, a number at a time.
  template <Op Which>
  static void scalar(const Real* a, const Real* b, Real* out, Index count) {
    for (Index i = 0; i < count; ++i) {
      if constexpr (Which == Op::power) {
        out[i] = static_cast<Real>(__builtin_pow(a[i], b[i]));
      } else if constexpr (Which == Op::atan) {
        out[i] = static_cast<Real>(__builtin_atan(a[i]));
      } else if constexpr (Which == Op::sqrt) {  // which the compiler turns into vectors
        out[i] =
            sizeof(Real) == 4 ? __builtin_sqrtf(static_cast<float>(a[i])) : static_cast<Real>(__builtin_sqrt(a[i]));
      } else if (a[i] > Math::largest_angle || a[i] < -Math::largest_angle) {
        out[i] = static_cast<Real>(Which == Op::sin ? __builtin_sin(a[i]) : __builtin_cos(a[i]));
      }
    }
  }

  template <Op Which>
  [[gnu::always_inline]] static void run_row(const Real* a, const Real* b, const Real* c, Real* out, Index count) {
    constexpr bool by_number = Which == Op::power || Which == Op::atan || Which == Op::sqrt;
    if constexpr (Which == Op::sum) {
      *out = sum(a, count);
    } else if constexpr (!by_number) {
      for (Index i = 0; i < count; i += S::lanes) {
        if constexpr (Which == Op::broadcast) {
          S::store(S::splat(*a), out + i);
        } else if constexpr (Which == Op::select) {
          S::store(S::load(a + i) == 0 ? S::load(c + i) : S::load(b + i), out + i);
        } else if constexpr (Which <= Op::equal) {
          S::store(binary<Which>(S::load(a + i), S::load(b + i)), out + i);
        } else {
          S::store(unary<Which>(S::load(a + i)), out + i);
        }
      }
    }
    if constexpr (by_number || Which == Op::sin || Which == Op::cos) {
      scalar<Which>(a, b, out, count);
    }
  }

  template <Op Which>
  static void run(const Strip<Real>& strip) {
    const auto& [a, b, c, out, rows, width] = strip;
    for (Index row = 0; row < rows; ++row) {
      run_row<Which>(a[row], b[row], c[row], out[row], width);
    }
  }

  // Runs of a few vectors are added in Real, and those in double.
  [[gnu::always_inline]] static Real sum(const Real* from, Index count) {
    constexpr Index run = Index{16} * S::lanes;
    double total = 0;
    for (Index first = 0; first < count; first += run) {
      Vector part{};
      for (Index i = first; i < lesser(count, first + run); i += S::lanes) {
        part += S::load(from + i, count - i);
      }
      Values<double, 4> chains{};
#pragma GCC unroll 16
      for (int lane = 0; lane < S::lanes; ++lane) {
        chains[lane % 4] += part[lane];
      }
      total += (chains[0] + chains[1]) + (chains[2] + chains[3]);
    }
    return static_cast<Real>(total);
  }

  static void take_vectors(const Strip<Real>& strip, Index apart) {
    const auto& [from, second, third, out, rows, width] = strip;
    for (Index row = 0; row < rows; ++row) {
      for (Index i = 0; i < width; i += S::lanes) {
        S::store(S::load(from[row] + i * apart), out[row] + i);
      }
    }
  }

  template <int Number>
  static constexpr typename Operations<Real>::Kernel kernel() {
    constexpr auto op = static_cast<Op>(Number);
    if constexpr (cell::is_elementwise(op) || op == Op::broadcast || op == Op::sum) {
      return &run<op>;
    } else {
      return nullptr;
    }
  }

 public:
  static constexpr auto table = []<int... Number>(std::integer_sequence<int, Number...>) {
    return Operations<Real>{{kernel<Number>()...}, &take_vectors};
  }
  (std::make_integer_sequence<int, cell::kOps>{});
};

}  // namespace recurra::cpu::simd

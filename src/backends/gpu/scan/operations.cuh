// The operations of cell/program.hpp on single numbers.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu::scan::op {

#define RECURRA_OPERATION(name, parameters, ...) \
  template <class V>                             \
  RECURRA_INLINE V name parameters {             \
    return __VA_ARGS__;                          \
  }
RECURRA_OPERATION(add, (V a, V b), a + b)
RECURRA_OPERATION(subtract, (V a, V b), a - b)
RECURRA_OPERATION(multiply, (V a, V b), a* b)
RECURRA_OPERATION(divide, (V a, V b), a / b)
RECURRA_OPERATION(maximum, (V a, V b), a > b || a != a ? a : b)
RECURRA_OPERATION(minimum, (V a, V b), a < b || a != a ? a : b)
RECURRA_OPERATION(less, (V a, V b), a < b ? 1 : 0)
RECURRA_OPERATION(less_equal, (V a, V b), a <= b ? 1 : 0)
RECURRA_OPERATION(equal, (V a, V b), a == b ? 1 : 0)
RECURRA_OPERATION(select, (V condition, V a, V b), condition != 0 ? a : b)
RECURRA_OPERATION(sigmoid, (V a), ExactMath::sigmoid(a))
RECURRA_OPERATION(tanh, (V a), ExactMath::tanh(a))
#undef RECURRA_OPERATION

RECURRA_INLINE float power(float a, float b) { return ::powf(a, b); }
RECURRA_INLINE double power(double a, double b) { return ::pow(a, b); }

#define RECURRA_FROM_LIBRARY(name, function)                      \
  RECURRA_INLINE float name(float a) { return ::function##f(a); } \
  RECURRA_INLINE double name(double a) { return ::function(a); }
RECURRA_FROM_LIBRARY(exp, exp)
RECURRA_FROM_LIBRARY(expm1, expm1)
RECURRA_FROM_LIBRARY(log, log)
RECURRA_FROM_LIBRARY(log1p, log1p)
RECURRA_FROM_LIBRARY(sqrt, sqrt)
RECURRA_FROM_LIBRARY(erf, erf)
RECURRA_FROM_LIBRARY(sin, sin)
RECURRA_FROM_LIBRARY(cos, cos)
RECURRA_FROM_LIBRARY(atan, atan)
RECURRA_FROM_LIBRARY(round, rint)
#undef RECURRA_FROM_LIBRARY

}  // namespace recurra::gpu::scan::op

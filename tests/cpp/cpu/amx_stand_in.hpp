#pragma once

#include "backends/cpu/kernels.hpp"

namespace recurra::test {

// How many products of two tiles this thread has taken.
Index tile_products();

}  // namespace recurra::test

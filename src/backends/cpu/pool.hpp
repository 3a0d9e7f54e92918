#pragma once

#include <functional>

namespace recurra::cpu {

// For a process without a usable OpenMP. The caller is thread 0, and keeps the others until it ends. `count` is less
// than `threads` if the system starts no more.
void run_on_own_threads(int threads, const std::function<void(int index, int count)>& work);

}  // namespace recurra::cpu

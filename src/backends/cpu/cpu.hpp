#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"

namespace recurra::cpu {

std::unique_ptr<Backend> make_backend(const Problem& problem);

// The instruction sets that this processor runs, best first.
std::vector<std::string> instruction_sets();

}  // namespace recurra::cpu

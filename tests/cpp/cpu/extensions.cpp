#include "cpu/instruction_sets.hpp"

namespace recurra::test {

std::vector<std::string> narrow_backends() {
  std::vector<std::string> names;
  for (const std::string& set : cpu::instruction_sets()) {
    names.push_back(set + ":none");
    for (const std::string& extension : cpu::extensions(set)) {
      names.push_back(text(set, ":", extension));
    }
  }
  return names;
}

}  // namespace recurra::test

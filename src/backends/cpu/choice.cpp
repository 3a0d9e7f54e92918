#include "backends/cpu/choice.hpp"

#include <algorithm>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/processor.hpp"

namespace recurra::cpu {
namespace {

const InstructionSet& find_instruction_set(const std::string& name) {
  for (const InstructionSet* set : supported_instruction_sets()) {
    if (name == "auto" || name == set->name) {
      return *set;
    }
  }
  fail(ErrorKind::unsupported, "the back end \"", name, "\" cannot run on this CPU; choose one of auto, ",
       listed(instruction_sets()));
}

}  // namespace

Choice::Choice(const std::string& backend) {
  const std::size_t colon = backend.find(':');
  set_ = &find_instruction_set(backend.substr(0, colon));
  std::vector<std::string> wanted;
  if (colon != std::string::npos) {
    const std::vector<std::string> usable = extensions(set_->name);
    std::istringstream list(backend.substr(colon + 1));
    for (std::string name; std::getline(list, name, ',');) {
      if (name != "none" && std::ranges::count(usable, name) == 0) {
        fail(ErrorKind::unsupported, "on this CPU, ", set_->name, " has no extension \"", name, "\"; choose from none",
             usable.empty() ? "" : ", ", listed(usable));
      }
      wanted.push_back(name);
    }
  }
  for (const Extension* extension : known_extensions()) {
    if (extension->base == set_ && (colon == std::string::npos || std::ranges::count(wanted, extension->name) > 0)) {
      extensions_.push_back(extension);
    }
  }
}

Multiplier<float> Choice::multiplier(Precision precision) const {
  const auto of = [precision](const Multipliers& all) {
    return precision == Precision::int8 ? all.int8 : (precision == Precision::bfloat16 ? all.bfloat16 : all.float16);
  };
  // Only now is an extension asked for, since leave to use AMX affects the whole process.
  for (const Extension* extension : extensions_) {
    if (of(extension->multipliers).multiply != nullptr && extension->usable()) {
      return of(extension->multipliers);
    }
  }
  return set_->multipliers == nullptr ? Multiplier<float>{} : of(*set_->multipliers);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* set : supported_instruction_sets()) {
    names.emplace_back(set->name);
  }
  return names;
}

std::vector<std::string> extensions(const std::string& instruction_set) {
  const InstructionSet& set = find_instruction_set(instruction_set);
  std::vector<std::string> names;
  for (const Extension* extension : known_extensions()) {
    if (extension->base == &set && extension->usable()) {
      names.emplace_back(extension->name);
    }
  }
  return names;
}

}  // namespace recurra::cpu

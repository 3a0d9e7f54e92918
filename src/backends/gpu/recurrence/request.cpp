#include "backends/gpu/recurrence/request.hpp"

#include <algorithm>
#include <charconv>

#include "core/error.hpp"

namespace recurra::gpu {
namespace {

constexpr std::array<std::string_view, 12> kKeys = {"groups", "sequences", "warps", "units",  "threads", "rows",
                                                    "splits", "fused",     "parts", "window", "layers",  "pass"};

int number_in(std::string_view setting, std::string_view key) {
  const char* end = setting.data() + setting.size();
  int value = 0;
  const auto [stop, error] = std::from_chars(std::min(end, setting.data() + key.size() + 1), end, value);
  if (std::ranges::find(kKeys, key) == kKeys.end() || error != std::errc() || stop != end) {
    fail(ErrorKind::invalid_argument, "the back end's setting '", setting,
         "' is neither family=NAME nor KEY=N for one of ", listed(kKeys));
  }
  return value;
}

}  // namespace

Request::Request(std::string_view backend) : strategy_(backend.substr(0, backend.find(':'))) {
  for (backend.remove_prefix(strategy_.size()); !backend.empty();) {
    const std::string_view setting = backend.substr(1, backend.find(',', 1) - 1);
    backend.remove_prefix(setting.size() + 1);
    const std::string_view key = setting.substr(0, setting.find('='));
    if (setting.starts_with("family=")) {
      family_ = setting.substr(key.size() + 1);
    } else if (key == "window") {
      window_ = number_in(setting, key);
    } else if (key == "layers") {
      layers_ = number_in(setting, key);
    } else if (key == "parts") {
      parts_ = number_in(setting, key);
    } else if (key == "pass") {
      only_pass_ = number_in(setting, key);
    } else {
      std::erase_if(settings_, [&](const Setting& earlier) { return earlier.first == key; });
      settings_.emplace_back(key, number_in(setting, key));
    }
  }
}

std::optional<int> Request::setting(std::string_view key) const {
  const auto found = std::ranges::find(settings_, key, &Setting::first);
  return found == settings_.end() ? std::nullopt : std::optional(found->second);
}

bool Request::allows(Pass pass, Strategy strategy, std::initializer_list<Setting> settings) const {
  if (forces_strategy() && !forces(strategy)) return false;
  // Stepwise is the last resort, so no setting rules it out.
  if (strategy == Strategy::stepwise || !narrows(pass)) return true;
  return std::ranges::all_of(settings_, [&](const Setting& asked) {
    const auto* own = std::ranges::find(settings, asked.first, &Setting::first);
    return own != settings.end() && own->second == asked.second;
  });
}

}  // namespace recurra::gpu

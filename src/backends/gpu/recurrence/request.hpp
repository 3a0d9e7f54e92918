// What Problem::backend asks of the planner: a strategy, and for tests and tuning, settings that narrow the choice, as
// in "cluster:groups=2,sequences=8,warps=8" or "grid:family=portable,units=16".
#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/problem.hpp"

namespace recurra::gpu {

enum class Strategy { block, cluster, grid, stepwise };
constexpr std::array<std::string_view, 4> kStrategyNames = {"block", "cluster", "grid", "stepwise"};

inline std::string_view name_of(Strategy strategy) { return kStrategyNames.at(static_cast<int>(strategy)); }

class Request {
 public:
  using Setting = std::pair<std::string_view, int>;

  // The text must outlive the request. Throws if it has a setting that no family knows.
  explicit Request(std::string_view backend);

  [[nodiscard]] bool forces_strategy() const { return strategy_ != "auto"; }
  [[nodiscard]] bool forces(Strategy strategy) const { return strategy_ == name_of(strategy); }
  [[nodiscard]] bool allows_family(Pass pass, std::string_view name) const {
    return !narrows(pass) || family_.value_or(name) == name;
  }
  // Whether a candidate that has these settings, and no others, is what was asked for.
  [[nodiscard]] bool allows(Pass pass, Strategy strategy, std::initializer_list<Setting> settings = {}) const;

  [[nodiscard]] std::optional<int> setting(std::string_view key) const;

  // These two ask for several layers in a launch. They narrow nothing, since a stack may have layers left over.
  [[nodiscard]] std::optional<int> window() const { return window_; }
  [[nodiscard]] std::optional<int> layers() const { return layers_; }
  // Into which stepwise splits the depth of backward's product.
  [[nodiscard]] std::optional<int> parts() const { return parts_; }

 private:
  [[nodiscard]] bool narrows(Pass pass) const {
    return only_pass_.value_or(static_cast<int>(pass)) == static_cast<int>(pass);
  }

  std::string_view strategy_;
  std::optional<std::string_view> family_;
  std::optional<int> window_, layers_, parts_;
  std::optional<int> only_pass_;  // that the family and the settings narrow: 0 for forward, 1 for backward
  std::vector<Setting> settings_;
};

}  // namespace recurra::gpu

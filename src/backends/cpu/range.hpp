#pragma once

#include <algorithm>

#include "core/sizes.hpp"

namespace recurra::cpu {

struct Range {
  Index first = 0;
  Index last = 0;

  [[nodiscard]] Index size() const { return last - first; }

  // One of `count` nearly equal parts, each starting a whole number of grains from `first`. Empty parts are {0, 0}.
  [[nodiscard]] Range part(Index index, Index count, Index grain = 1) const {
    const Index grains = divide_up(size(), grain);
    const Index begin = first + grains * index / count * grain;
    const Index end = std::min(last, first + grains * (index + 1) / count * grain);
    return begin < end ? Range{begin, end} : Range{};
  }

  template <class Function>
  void for_each_piece(Index most, const Function& function) const {
    for (Index begin = first; begin < last; begin += most) {
      function(Range{begin, std::min(last, begin + most)});
    }
  }
};

}  // namespace recurra::cpu

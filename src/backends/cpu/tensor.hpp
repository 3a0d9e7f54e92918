#pragma once

#include <cstring>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/range.hpp"

namespace recurra::cpu {

template <class Real>
void clear(Real* row, Range range) {
  std::fill(row + range.first, row + range.last, Real{0});
}

// A caller's matrix, in any format. One that is absent reads as zeros and ignores writes. A range of columns goes to or
// comes from the same range of `values`, and starts on a whole vector. Void is `void` or `const void`.
template <class Real, class Void>
class Tensor {
 public:
  Tensor(const Format<Real>& format, Void* data, Index stride) : format_(&format), data_(data), stride_(stride) {}

  [[nodiscard]] bool present() const { return data_ != nullptr; }
  [[nodiscard]] Tensor from(Index row, Index column) const { return {*format_, at(row, column), stride_}; }
  [[nodiscard]] Block block(Range rows, Range columns) const {
    return {at(rows.first, columns.first), stride_, rows.size(), columns.size()};
  }

  void load(Index row, Range columns, Real* values) const {
    if (present()) {
      format_->load(at(row, columns.first), columns.size(), values + columns.first);
    } else {
      clear(values, columns);
    }
  }

  void add_to(Index row, Range columns, Real* values) const {
    if (present()) {
      format_->add(at(row, columns.first), columns.size(), values + columns.first);
    }
  }

  void store(Index row, Range columns, const Real* values) const {
    store_from_start(row, columns, values + columns.first);
  }

  // For `values` that hold these columns alone.
  void store_from_start(Index row, Range columns, const Real* values) const {
    if (present()) {
      format_->store(values, columns.size(), at(row, columns.first));
    }
  }

  void zero(Index row, Range columns) const {
    if (present()) {
      std::memset(at(row, columns.first), 0, columns.size() * format_->bytes);
    }
  }

 private:
  [[nodiscard]] Void* at(Index row, Index column) const {
    return advance(data_, (row * stride_ + column) * format_->bytes);
  }

  const Format<Real>* format_;
  Void* data_;
  Index stride_;
};

template <class Real>
using Source = Tensor<Real, const void>;
template <class Real>
using Destination = Tensor<Real, void>;

}  // namespace recurra::cpu

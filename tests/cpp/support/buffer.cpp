#include "support/buffer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace recurra::test {
namespace {

constexpr std::byte kPoison{0xFF};
constexpr Index kGuardBytes = 1024;

constexpr double kHalfLargest = 65504;
constexpr double kHalfSmallestNormal = 0x1p-14;
constexpr double kHalfQuantum = 0x1p-24;
// A float scaled by this has the exponent field of the same value as a half, subnormals included.
constexpr float kHalfRebias = 0x1p-112F;

std::uint16_t half_bits(float exact) {
  const unsigned sign = std::signbit(exact) ? 0x8000 : 0;
  if (!std::isfinite(exact)) {
    return sign | (std::isnan(exact) ? 0x7E00 : 0x7C00);
  }
  return sign | (std::bit_cast<std::uint32_t>(std::abs(exact) * kHalfRebias) >> 13);
}

double half_value(std::uint16_t bits) {
  const unsigned magnitude = bits & 0x7FFFU;
  const float value = magnitude >= 0x7C00 ? std::bit_cast<float>(0x7F800000U | (magnitude << 13))
                                          : std::bit_cast<float>(magnitude << 13) / kHalfRebias;
  return bits == magnitude ? value : -value;
}

template <class Stored>
Stored load(const std::byte* from) {
  Stored value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Stored>
void store(std::byte* to, Stored value) {
  std::memcpy(to, &value, sizeof value);
}

void encode(DataType type, double value, std::byte* to) {
  const auto single = static_cast<float>(round_to(type, value));
  switch (type) {
    case DataType::float64:
      return store(to, value);
    case DataType::float32:
      return store(to, single);
    case DataType::float16:
      return store(to, half_bits(single));
    case DataType::bfloat16:
      return store(to, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(single) >> 16));
  }
}

double decode(DataType type, const std::byte* from) {
  switch (type) {
    case DataType::float64:
      return load<double>(from);
    case DataType::float32:
      return load<float>(from);
    case DataType::float16:
      return half_value(load<std::uint16_t>(from));
    default:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(from)} << 16);
  }
}

}  // namespace

int significant_bits(DataType type) {
  switch (type) {
    case DataType::float64:
      return 53;
    case DataType::float32:
      return 24;
    case DataType::float16:
      return 11;
    default:
      return 8;
  }
}

double round_to_bits(int significant_bits, double value) {
  if (significant_bits >= 53) {
    return value;
  }
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, significant_bits)), exponent - significant_bits);
}

double round_to(DataType type, double value) {
  if (type == DataType::float64) {
    return value;
  }
  if (type == DataType::float16 && std::abs(value) < kHalfSmallestNormal) {
    return std::nearbyint(value / kHalfQuantum) * kHalfQuantum;
  }
  const double rounded = round_to_bits(significant_bits(type), value);
  const double largest = type == DataType::float16 ? kHalfLargest : std::numeric_limits<float>::max();
  return std::abs(rounded) > largest ? rounded * std::numeric_limits<double>::infinity() : rounded;
}

Buffer::Buffer(Index bytes, Index skew) : size_(bytes) {
  if (bytes > 0) {
    storage_.assign(bytes + skew + kAlignment + 2 * kGuardBytes, kPoison);
    const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(storage_.data()));
    data_ = storage_.data() + (round_up(address + kGuardBytes, kAlignment) - address) + skew;
  }
}

Buffer::Buffer(DataType type, const Values& values, Index skew) : Buffer(std::ssize(values) * size_of(type), skew) {
  for (Index i = 0; i < std::ssize(values); ++i) {
    encode(type, values[i], data_ + i * size_of(type));
  }
}

Values Buffer::read(DataType type) const {
  Values values(size_ / size_of(type));
  for (Index i = 0; i < std::ssize(values); ++i) {
    values[i] = decode(type, data_ + i * size_of(type));
  }
  return values;
}

bool Buffer::guards_intact() const {
  const auto poisoned = [](std::byte value) { return value == kPoison; };
  const std::byte* const first = data_;
  return size_ == 0 || (std::all_of(storage_.data(), first, poisoned) &&
                        std::all_of(first + size_, storage_.data() + storage_.size(), poisoned));
}

void Buffer::poison() { std::fill_n(data_, size_, kPoison); }

}  // namespace recurra::test

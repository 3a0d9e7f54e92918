#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "core/sizes.hpp"
#include "math/stock_cells.hpp"

namespace recurra {

enum class CellKind { lstm, gru, tanh, relu };
enum class DataType { float32, float16, bfloat16, float64 };
enum class Direction { forward, reverse, both };
enum class BatchKind { dense, packed, padded };
enum class DeviceKind { cpu, gpu };
enum class Pass { forward, backward };
// For timing cuDNN alone: weights and their gradients lie in its layout, and backward may spend the reserve. When
// converting, it may also round float32 operands to float16.
enum class Bare { no, yes, converting };

// Everything that a plan depends on. Equal problems can share a plan.
struct Problem {
  CellKind cell = CellKind::lstm;
  DataType type = DataType::float32;
  Index input = 0;
  Index hidden = 0;
  Index projection = 0;  // zero for none; LSTM only
  Index layers = 1;
  Direction direction = Direction::forward;
  bool bias = true;
  double dropout = 0;                                          // between layers; zero when not dropping
  double cell_clip = std::numeric_limits<double>::infinity();  // LSTM only

  BatchKind batch_kind = BatchKind::dense;
  Index steps = 0;
  Index batch = 0;
  Index rows = 0;  // steps x batch, or fewer when packed

  bool resets = false;    // calls may pass them
  bool training = false;  // forward fills a reserve, and backward may follow
  bool tf32 = false;      // float32 products on a GPU may keep ten mantissa bits

  DeviceKind device_kind = DeviceKind::cpu;
  int device_index = 0;
  int multiprocessors = 0;       // of the GPU, that serve the calls' streams; zero for all
  int threads = 1;               // CPU only
  bool oversubscribe = false;    // whether more threads than cores may run; for tests of the ways to share a layer
  std::string backend = "auto";  // or "cudnn", or the name of a GPU strategy or a CPU instruction set
  Bare bare = Bare::no;

  bool operator==(const Problem&) const = default;

  [[nodiscard]] int directions() const { return direction == Direction::both ? 2 : 1; }
  [[nodiscard]] bool runs_reversed(int direction_index) const {
    return direction == Direction::reverse || direction_index == 1;
  }
  // The width of h in one direction.
  [[nodiscard]] Index state_width() const { return projection > 0 ? projection : hidden; }
  [[nodiscard]] Index output_width() const { return directions() * state_width(); }
  [[nodiscard]] Index input_width(Index layer) const { return layer == 0 ? input : output_width(); }
  [[nodiscard]] bool drops() const { return dropout > 0 && layers > 1; }
};

// Throws unless the problem is valid and within the engine's limits.
void check(const Problem& problem);

std::string_view name_of(CellKind cell);   // "lstm", "gru", "tanh", "relu"
std::string_view name_of(DataType type);   // "float32", ...
std::string_view name_of(BatchKind kind);  // "dense", "packed", "padded"

constexpr Index size_of(DataType type) { return type == DataType::float64 ? 8 : (type == DataType::float32 ? 4 : 2); }

// For a value that names no cell.
[[noreturn]] void refuse(CellKind cell);

// Calls `function` with a value of the cell's type.
template <class Function>
constexpr decltype(auto) visit_cell(CellKind cell, Function&& function) {
  switch (cell) {
    case CellKind::lstm:
      return function(math::Lstm{});
    case CellKind::gru:
      return function(math::Gru{});
    case CellKind::tanh:
      return function(math::Tanh{});
    case CellKind::relu:
      return function(math::Relu{});
  }
  refuse(cell);
}

// A cell's counts, for code that is not compiled once a cell.
struct CellCounts {
  int gates, summed, states, saved;
  bool reads_h;
};

constexpr CellCounts counts_of(CellKind cell) {
  return visit_cell(cell, []<class Cell>(Cell) {
    return CellCounts{Cell::gates, Cell::summed, Cell::states, Cell::saved, Cell::reads_h};
  });
}

}  // namespace recurra

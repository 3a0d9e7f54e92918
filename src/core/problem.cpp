#include "core/problem.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/limits.hpp"

namespace recurra {
namespace {

// Enumerations arrive from C as plain integers.
template <class Enum>
void check_choice(std::string_view what, Enum value, Enum last) {
  const int number = static_cast<int>(value);
  if (number < 0 || number > static_cast<int>(last)) {
    fail(ErrorKind::invalid_argument, what, " is ", number, "; the known values are 0 to ", static_cast<int>(last));
  }
}

void check_layers(const Problem& problem) {
  check_choice("the cell", problem.cell, CellKind::relu);
  check_choice("the data type", problem.type, DataType::float64);
  check_choice("the direction", problem.direction, Direction::both);
  check_range("the input size", problem.input, 0, kMaxWidth);
  check_range("the hidden size", problem.hidden, 1, kMaxWidth);
  check_range("the number of layers", problem.layers, 1, kMaxLayers);
  if (problem.projection < 0 || problem.projection >= problem.hidden) {
    fail(ErrorKind::invalid_argument, "the projection size is ", problem.projection,
         "; it must be 0 for none, or smaller than the hidden size, ", problem.hidden);
  }
  if (std::isnan(problem.dropout) || problem.dropout < 0 || problem.dropout > 1) {
    fail(ErrorKind::invalid_argument, "dropout is ", problem.dropout, "; it must be a probability, from 0 to 1");
  }
  if (std::isnan(problem.cell_clip) || problem.cell_clip <= 0) {
    fail(ErrorKind::invalid_argument, "cell_clip is ", problem.cell_clip, "; it must be above 0");
  }
  if (problem.cell != CellKind::lstm && (problem.projection > 0 || std::isfinite(problem.cell_clip))) {
    fail(ErrorKind::invalid_argument, problem.projection > 0 ? "a projection" : "cell_clip",
         " needs an LSTM, but the cell is ", name_of(problem.cell));
  }
}

void check_batch(const Problem& problem) {
  check_choice("the batch layout", problem.batch_kind, BatchKind::padded);
  if (problem.batch_kind != BatchKind::packed) {
    if (problem.rows != checked_rows(problem.steps, problem.batch)) {
      fail(ErrorKind::invalid_argument, "the number of rows is ", problem.rows, "; ", problem.steps, " steps of ",
           problem.batch, " sequences make ", problem.steps * problem.batch);
    }
    return;
  }
  check_extent(problem.steps, problem.batch);
  check_range("the size of a packed batch", problem.batch, 1, kMaxRows);
  check_range("the number of packed rows", problem.rows, 0, kMaxRows);
  const Index fewest = problem.steps + problem.batch - 1;
  if (problem.rows < fewest || problem.rows > problem.steps * problem.batch) {
    fail(ErrorKind::invalid_argument, "the number of packed rows is ", problem.rows, "; ", problem.batch,
         " sequences, the longest of ", problem.steps, " steps, have from ", fewest, " to ",
         problem.steps * problem.batch);
  }
}

void check_volume(const Problem& problem) {
  // A weight matrix has about as many rows as it is wide, so this covers weights as well as activations.
  const Index width = std::max(problem.input, problem.hidden);
  const Index one_layer = problem.directions() * std::max(problem.rows, problem.hidden) * width;
  if (one_layer > kMaxElements / problem.layers) {
    fail(ErrorKind::unsupported, problem.layers, " layers of ", problem.rows, " rows and width ", width,
         " pass the limit of ", kMaxElements, " elements; split the batch");
  }
}

}  // namespace

void check(const Problem& problem) {
  check_layers(problem);
  check_batch(problem);
  check_volume(problem);
  check_choice("the kind of device", problem.device_kind, DeviceKind::gpu);
  check_range("the device index", problem.device_index, 0, kMaxRows);
  check_range("the number of multiprocessors", problem.multiprocessors, 0, kMaxRows);
  check_range("the number of threads", problem.threads, 1, kMaxThreads);
}

void refuse(CellKind cell) { fail(ErrorKind::invalid_argument, "there is no cell ", static_cast<int>(cell)); }

std::string_view name_of(CellKind cell) {
  constexpr std::array kNames = {"lstm", "gru", "tanh", "relu"};
  return kNames.at(static_cast<std::size_t>(cell));
}

std::string_view name_of(DataType type) {
  constexpr std::array kNames = {"float32", "float16", "bfloat16", "float64"};
  return kNames.at(static_cast<std::size_t>(type));
}

std::string_view name_of(BatchKind kind) {
  constexpr std::array kNames = {"dense", "packed", "padded"};
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace recurra

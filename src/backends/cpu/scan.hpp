#pragma once

#include <memory>
#include <span>
#include <string>

#include "cell/program.hpp"
#include "core/batch.hpp"

namespace recurra::cpu {

// The tensor of a leaf. Null reads as zeros, except for a matrix. Strides count numbers, and a row's own are adjacent.
struct Operand {
  const void* data = nullptr;
  Index outer = 0;  // between an input's steps, or a matrix's rows
  Index inner = 0;  // between sequences, or a matrix's columns. One of a matrix's strides is 1.
};

struct ScanCall {
  const Batch* batch;  // dense or padded
  bool reverse;
  int threads;
  std::span<const Operand> operands;
  // Outputs are [T, B, width], with zeros as padding, and states are [B, width]. A null one is not written.
  std::span<void* const> results;
};

// A cell program, ready to run over the steps of any batch. Threads may share it.
class Scan {
 public:
  virtual ~Scan() = default;

  [[nodiscard]] virtual const char* instruction_set() const = 0;
  [[nodiscard]] virtual std::string explain(const Batch& batch, int threads) const = 0;
  [[nodiscard]] virtual Index workspace_bytes(const Batch& batch, int threads) const = 0;
  virtual void run(const ScanCall& call, void* workspace) const = 0;
};

// The type is float32 or float64. `backend` is as in a Problem.
std::unique_ptr<Scan> make_scan(const cell::Program& program, DataType type, const std::string& backend);

}  // namespace recurra::cpu

#pragma once

#include <memory>
#include <span>
#include <string>

#include "cell/operand.hpp"
#include "cell/program.hpp"
#include "core/batch.hpp"

namespace recurra::cpu {

using cell::Operand;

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
  // Whether an output may lie where an input of its width does.
  [[nodiscard]] virtual bool may_overwrite(Index leaf, Index output) const = 0;
  virtual void run(const ScanCall& call, void* workspace) const = 0;
};

// The type is float32 or float64. `backend` is as in a Problem.
std::unique_ptr<Scan> make_scan(const cell::Program& program, DataType type, const std::string& backend);

}  // namespace recurra::cpu

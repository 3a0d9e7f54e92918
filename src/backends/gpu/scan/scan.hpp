// A cell program over the steps of a batch, on a GPU.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/gpu/scan/arguments.hpp"
#include "cell/operand.hpp"
#include "cell/program.hpp"

namespace recurra::gpu {

class Runtime;

enum class ScanPrecision {
  ten_bits,  // float32 arithmetic, whose products round their operands as TF32 does, on a device that has it
  float32,   // but if every matrix has 16 bits, as above
  float64,
};

// All that a plan depends on, beside the program. The number of steps is not among it.
struct ScanProblem {
  ScanPrecision precision = ScanPrecision::float32;
  std::vector<Stored> leaves, results;
  Index batch = 0;
  int device_index = 0;
  int multiprocessors = 0;  // as in a Problem, and so is `backend`
  std::string backend = "auto";
};

struct ScanCall {
  Index steps = 0;
  const Index* lengths = nullptr;  // on the device, or null
  bool reverse = false;
  std::span<const cell::Operand> operands;
  // Outputs are [T, B, width], with zeros as padding, and states are [B, width]. A null one is not written.
  std::span<void* const> results;
  void* workspace = nullptr;
  void* stream = nullptr;
};

// Threads may share it. Running neither allocates on the device nor waits for it.
class Scan {
 public:
  virtual ~Scan() = default;

  [[nodiscard]] virtual std::string_view strategy() const = 0;
  [[nodiscard]] virtual std::string explain() const = 0;
  // Whether an output may lie where an input of its width and type does.
  [[nodiscard]] virtual bool works_in_place() const = 0;
  [[nodiscard]] virtual Index workspace_bytes() const = 0;
  virtual void run(const ScanCall& call) const = 0;
};

// Of leaves and results together.
constexpr Index kMostScanTensors = 240;

// May compile. The batch is not empty.
std::unique_ptr<Scan> make_scan(const cell::Program& program, const ScanProblem& problem);
// On this device, whatever the problem names.
std::unique_ptr<Scan> make_scan(Runtime& runtime, const cell::Program& program, const ScanProblem& asked);

}  // namespace recurra::gpu

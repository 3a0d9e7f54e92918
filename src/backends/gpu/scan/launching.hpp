// What the ways of running a cell have in common.
#pragma once

#include "backends/gpu/scan/plan.hpp"
#include "backends/gpu/scan/writer.hpp"

namespace recurra::gpu::scan {

using AllArguments = Arguments<kMostScanTensors>;

// Does the part of a call that is the same for all of them.
class Runner : public Scan {
 public:
  Runner(Runtime& runtime, const cell::Program& program, const ScanProblem& problem);

  [[nodiscard]] Index workspace_bytes() const final { return arena_.size(); }
  void run(const ScanCall& call) const final;

 protected:
  // The arguments have the tensors and the steps already.
  virtual void launch(const ScanCall& call, AllArguments& arguments) const = 0;

  // Plans to copy a product's matrix to this offset in the workspace. pack() then does so for all.
  void add_matrix(const Product& product, int chunk, Index offset);
  void pack(const Kernel& kernel, const ScanCall& call) const;

  // Returns the offset of what a cell keeps in memory.
  Index take_kept(const Lowered& lowered, const Schedule& schedule, int sequence_threads, const LaunchShape& shape);

  Runtime& runtime_;
  ScanProblem problem_;
  Arena arena_;

 private:
  struct Matrix {
    Product product;
    int chunk;
    Index offset;
  };

  [[nodiscard]] int real_bytes() const { return problem_.precision == ScanPrecision::float64 ? 8 : 4; }

  std::vector<bool> is_matrix_;  // by leaf
  std::vector<Index> widths_;    // of the results
  std::vector<Matrix> matrices_;
};

// `text` defines what `type` needs, within namespace scan.
KernelSource cell_source(std::string_view strategy, const std::string& type, const std::string& text);

// These throw an Error of the kind `device` if a kernel does not compile, or if the device cannot run it. The first
// returns null if its kernel spills more than a little, and it `minds`.
std::unique_ptr<Scan> make_resident(Runtime& runtime, const cell::Program& program, const Setting& setting,
                                    const TeamPlan& plan, bool minds);
std::unique_ptr<Scan> make_apart(Runtime& runtime, const cell::Program& program, const Setting& setting);
std::unique_ptr<Scan> make_stepwise(Runtime& runtime, const cell::Program& program, const Setting& setting,
                                    const std::string& reason);

}  // namespace recurra::gpu::scan

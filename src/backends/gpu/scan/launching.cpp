#include "backends/gpu/scan/launching.hpp"

#include <algorithm>

#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::scan {
namespace {

Tensor tensor_at(void* data, Index outer, Index inner, Stored stored) {
  constexpr std::array sizes = {4, 2, 2, 8, 1};
  const int size = sizes.at(static_cast<int>(stored));
  return {data, narrow<int>(outer * size, "the count of bytes between a tensor's steps"),
          narrow<int>(inner * size, "the count of bytes between a tensor's sequences")};
}

}  // namespace

Runner::Runner(Runtime& runtime, const cell::Program& program, const ScanProblem& problem)
    : runtime_(runtime), problem_(problem) {
  for (const cell::Value leaf : program.leaves()) is_matrix_.push_back(program[leaf].op == cell::Op::matrix);
  for (const cell::Value output : program.outputs()) widths_.push_back(program[output].width);
  for (const auto [state, next] : program.updates()) widths_.push_back(program[state].width);
}

void Runner::run(const ScanCall& call) const {
  if (call.operands.size() != problem_.leaves.size() || call.results.size() != widths_.size()) {
    fail(ErrorKind::invalid_argument, "got ", call.operands.size(), " operands and ", call.results.size(),
         " results; this cell has ", problem_.leaves.size(), " and ", widths_.size());
  }
  AllArguments arguments = {};
  arguments.lengths = reinterpret_cast<const long long*>(call.lengths);
  arguments.steps = narrow<int>(call.steps + 16, "the number of steps") - 16;  // inputs are fetched a few ahead
  arguments.batch = static_cast<int>(problem_.batch);
  arguments.reverse = call.reverse ? 1 : 0;
  Tensor* tensor = arguments.tensors;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const auto& [data, outer, inner] = call.operands[i];
    *tensor++ = is_matrix_[i] ? Tensor{} : tensor_at(const_cast<void*>(data), outer, inner, problem_.leaves[i]);
  }
  for (std::size_t i = 0; i < widths_.size(); ++i)
    *tensor++ = tensor_at(call.results[i], problem_.batch * widths_[i], widths_[i], problem_.results[i]);

  struct Caller {
    const Runtime& runtime;
    void enter() const { runtime.enter_as_caller(); }
    void leave() const noexcept { runtime.leave(); }
  };
  const Caller caller = {runtime_};
  const Entering<Caller> entered(caller);
  launch(call, arguments);
}

void Runner::add_matrix(const Product& product, int chunk, Index offset) {
  matrices_.push_back({product, chunk, offset});
}

void Runner::pack(const Kernel& kernel, const ScanCall& call) const {
  for (std::size_t first = 0; first < matrices_.size(); first += PackArguments::kMost) {
    PackArguments arguments = {};
    LaunchShape shape = {.blocks = 0, .planes = 0, .threads = kPackThreads};
    for (; shape.planes < PackArguments::kMost && first + shape.planes < matrices_.size(); ++shape.planes) {
      const auto& [product, chunk, offset] = matrices_[first + shape.planes];
      const auto [data, outer, inner] = call.operands[product.leaf];
      if (data == nullptr) fail(ErrorKind::invalid_argument, "leaf ", product.leaf, " of a cell is a matrix, and null");
      arguments.matrices[shape.planes] = {data,
                                          product.transposed ? outer : inner,
                                          product.transposed ? inner : outer,
                                          advance(call.workspace, offset),
                                          problem_.leaves[product.leaf],
                                          product.rows,
                                          product.depth,
                                          chunk};
      const Index records = divide_up(product.rows, kJobRows) * divide_up(product.depth, chunk);
      shape.blocks = std::max(shape.blocks, static_cast<unsigned>(records));
      shape.shared_bytes = std::max(shape.shared_bytes, 4 * kPackThreads + kJobRows * (chunk + 1) * real_bytes());
    }
    kernel.launch(shape, &arguments, call.stream);
  }
}

Index Runner::take_kept(const Lowered& lowered, const Schedule& schedule, int sequence_threads,
                        const LaunchShape& shape) {
  const Index kept = schedule.keeping == Keeping::memory ? schedule.load(lowered, sequence_threads).kept : 0;
  return arena_.take(kept * shape.blocks * shape.threads * real_bytes());
}

KernelSource cell_source(std::string_view strategy, const std::string& type, const std::string& text) {
  KernelSource made = source("scan/kernels", "scan_" + std::string(strategy), "scan::" + type);
  made.generated = "namespace recurra::gpu::scan {\n" + text + "}\n";
  return made;
}

}  // namespace recurra::gpu::scan

// A cell program over a batch, for XLA. The program comes as text, so the call may come from a cache on disk.
#include <map>
#include <mutex>

#include "backends/cpu/scan.hpp"
#include "backends/gpu/scan/scan.hpp"
#include "xla_frame.hpp"

namespace recurra::xla {
namespace {

constexpr std::size_t kCachedScans = 1024;

struct Prepared {
  cell::Program program;
  std::unique_ptr<cpu::Scan> on_cpu = {};
  std::unique_ptr<gpu::Scan> on_gpu = {};
};

gpu::Stored stored_of(DataType type) {
  constexpr std::array kTypes = {gpu::Stored::float32, gpu::Stored::float16, gpu::Stored::bfloat16,
                                 gpu::Stored::float64};
  return kTypes.at(static_cast<int>(type));
}

// An absent leaf has the results' type.
std::shared_ptr<const Prepared> prepare(const Frame& frame, DataType real) {
  auto made = std::make_shared<Prepared>(Prepared{cell::Program::from_text(frame.attribute("program"))});
  const cell::Program& program = made->program;
  if (!frame.on_gpu()) {
    made->on_cpu = cpu::make_scan(program, real, frame.attribute("backend"));
    return made;
  }
  using Precision = gpu::ScanPrecision;
  gpu::ScanProblem problem = {frame.number("tf32") != 0 ? Precision::ten_bits : Precision::float32,
                              {},
                              {},
                              frame.number("batch"),
                              frame.device(),
                              0,
                              frame.attribute("backend")};
  if (real == DataType::float64) {
    problem.precision = Precision::float64;
  }
  for (std::size_t leaf = 0; leaf < program.leaves().size(); ++leaf) {
    const Buffer* buffer = frame.find(text("leaf", leaf));
    problem.leaves.push_back(stored_of(buffer == nullptr ? real : type_of(*buffer)));
  }
  problem.results.assign(program.outputs().size() + program.updates().size(), stored_of(real));
  made->on_gpu = gpu::make_scan(program, problem);
  return made;
}

std::shared_ptr<const Prepared> prepared_for(const Frame& frame) {
  static std::mutex mutex;
  // Never destroyed, since XLA's threads may still be running as the process exits.
  static auto& known = *new std::map<std::string, std::shared_ptr<const Prepared>>;
  std::string key = text(frame.device());
  for (const char* name : {"platform", "type", "tf32", "backend", "batch", "buffers", "program"}) {
    key += '\n' + frame.attribute(name);
  }
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = known.find(key); found != known.end()) {
      return found->second;
    }
  }
  auto made = prepare(frame, type_of(frame.required("result0")));
  const std::scoped_lock lock(mutex);
  if (known.size() == kCachedScans) {
    known.clear();
  }
  return known[key] = std::move(made);
}

}  // namespace

void run_scan(const Frame& frame) {
  const Batch batch = frame.batch(frame.number("steps"), frame.number("batch"));
  if (batch.size() == 0) {
    return;
  }
  const auto prepared = prepared_for(frame);
  const cell::Program& program = prepared->program;
  std::vector<cell::Operand> operands;
  for (const cell::Value leaf : program.leaves()) {
    const void* data = frame.data(text("leaf", operands.size()));
    const Index width = program[leaf].width;
    const cell::Op op = program[leaf].op;
    operands.push_back(op == cell::Op::matrix ? cell::Operand{data, width, 1}
                                              : cell::Operand{data, op == cell::Op::input ? batch.size() * width : 0,
                                                              op == cell::Op::parameter ? 0 : width});
  }
  std::vector<void*> results(program.outputs().size() + program.updates().size());
  for (std::size_t result = 0; result < results.size(); ++result) {
    results[result] = frame.required(text("result", result)).data;
  }
  const bool reverse = frame.attribute("direction") == "reverse";
  if (const gpu::Scan* scan = prepared->on_gpu.get()) {
    const Workspace workspace(frame, scan->workspace_bytes());
    scan->run({batch.steps(), batch.device_lengths(), reverse, operands, results, workspace.data(), frame.stream()});
    return;
  }
  const auto threads = static_cast<int>(frame.number("threads"));
  const Workspace workspace(frame, prepared->on_cpu->workspace_bytes(batch, threads));
  prepared->on_cpu->run({&batch, reverse, threads, operands, results}, workspace.data());
}

}  // namespace recurra::xla

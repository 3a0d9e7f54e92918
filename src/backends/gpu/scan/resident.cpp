// The host's side of the kernels that take all steps in one launch.
#include <array>

#include "backends/gpu/scan/launching.hpp"
#include "backends/gpu/support/launching.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::scan {
namespace {

constexpr int kMostSpilledBytes = 128;
constexpr std::array<std::string_view, 4> kFormatNames = {"rounded", "split", "float32", "float64"};

std::string_view name_of(Reach reach) { return kStrategyNames.at(static_cast<int>(reach)); }
std::string format_text(Format format) { return text("scan::Format::", kFormatNames.at(static_cast<int>(format))); }

std::string tiling_text(const StageTiling& s) {
  return braced({s.chunk,     s.chunks,      s.jobs,       s.held,      s.slots,  s.strands,     s.addends,
                 s.readers,   s.rows,        s.longest,    s.regular,   s.direct, s.operands_at, s.results_at,
                 s.inputs_at, s.partials_at, s.weights_at, s.common_at, s.own_at, s.ring_at,     s.records_at});
}

std::string plan_text(const TeamPlan& plan, const DeviceProperties& device) {
  const TeamTiling& t = plan.team;
  std::vector<int> table;
  for (const Division& division : plan.divisions)
    std::ranges::copy(division.common_entries(t.reach == Reach::cluster), std::back_inserter(table));
  for (int block = 0; block < t.blocks; ++block) {
    for (const Division& division : plan.divisions)
      std::ranges::copy(division.own_entries(block), std::back_inserter(table));
  }
  table.push_back(0);  // an array may not be empty, so the next has one to spare too
  std::string stages;
  for (const StageTiling& stage : plan.stages) stages += tiling_text(stage) + ", ";
  const std::array<std::string, 3> exchanges = {"WithinBlock<team, S>", "WithinCluster<team, S, Mbarrier>",
                                                text("WithinGrid<team, S, ", device.posts_packets, ">")};
  const std::array numbers = {t.threads,  t.blocks,      t.sequences,      t.owned,       t.row_bytes,   t.totals_at,
                              t.table_at, t.arrivals_at, t.common_entries, t.own_entries, t.ring_packets};
  return text(
      table_text("team_table", table), "struct Plan {\nstatic constexpr TeamTiling team = {Reach::", name_of(t.reach),
      ", ", format_text(t.format), ", ", listed(numbers), "};\nstatic constexpr int kStages = ", plan.stages.size(),
      ";\nstatic constexpr StageTiling stages[] = {", stages,
      "{}};\ntemplate <StageTiling S>\nusing Exchange = ", exchanges.at(static_cast<int>(t.reach)),
      ";\nRECURRA_INLINE static const int* table() { return team_table(); }\n",
      "RECURRA_INLINE static void sync_team() { ", t.reach == Reach::cluster ? "sync_cluster(); " : "", "}\n};\n");
}

std::string description_of(const TeamPlan& plan) {
  constexpr std::array<std::string_view, 4> units = {"tensor cores", "tensor cores, in split float16", "FMAs", "FMAs"};
  const TeamTiling& team = plan.team;
  std::string said = text("teams of ", counted(team.blocks, "block"), " of ", team.threads, " threads take ",
                          counted(team.sequences, "sequence"), " each");
  if (plan.keeping == Keeping::memory) said += ", and keep their values in memory";
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    const StageTiling& stage = plan.stages[i];
    said += text("; stage ", i + 1, " has ", counted(std::ssize(plan.divisions[i].records()) - 1, "product"), " on ",
                 units.at(static_cast<int>(team.format)), ", in chunks of ", stage.chunk, " and ",
                 counted(stage.addends, "addend"), ", with ", 100 * stage.held / fragments_of(team.format, stage.chunk),
                 "% of the weights in registers");
  }
  return text(said, "; about ", static_cast<Index>(plan.cycles), " cycles a step");
}

class Resident final : public Runner {
 public:
  Resident(Runtime& runtime, const cell::Program& program, const Setting& setting, const TeamPlan& plan)
      : Runner(runtime, program, setting.problem),
        reach_(plan.team.reach),
        in_registers_(plan.keeping == Keeping::registers),
        description_(description_of(plan)),
        shape_({.blocks = static_cast<unsigned>(plan.teams * plan.team.blocks),
                .threads = plan.team.threads,
                .cluster = reach_ == Reach::cluster ? plan.team.blocks : 1,
                .shared_bytes = plan.shared_bytes,
                .cooperative = reach_ == Reach::grid}),
        ring_bytes_(reach_ == Reach::grid ? Index{16} * plan.team.ring_packets * plan.teams : 0),
        weights_(arena_.take(plan.fragments * 32 * 16)),
        ring_(arena_.take(ring_bytes_)) {
    const Schedule schedule(setting.lowered, plan.keeping);
    Seating seating = {plan.team.threads / plan.team.owned, 1, setting.shuffles(), real_of(problem_)};
    kept_ = take_kept(setting.lowered, schedule, seating.threads, shape_);
    for (std::size_t i = 0; i < plan.stages.size(); ++i) {
      const StageTiling& stage = plan.stages[i];
      seating.stages.push_back({stage.operands_at, stage.results_at, reach_ == Reach::grid ? 1 : stage.addends});
      for (std::size_t j = 0; const Product& product : setting.lowered.stages[i].products) {
        const Index record = plan.divisions[i].records()[j++];
        add_matrix(product, stage.chunk,
                   weights_ + (stage.records_at + record * fragments_of(plan.team.format, stage.chunk)) * 32 * 16);
      }
    }
    std::vector<KernelSource> sources = {
        cell_source(name_of(reach_), "Resident<scan::Cell, scan::Plan>",
                    cell_text(setting.lowered, schedule, problem_, seating) + plan_text(plan, setting.device()))};
    if (!plan.stages.empty())
      sources.push_back(source("scan/pack", "scan_pack", text("scan::Pack<", format_text(plan.team.format), ">")));
    kernels_ = load_kernels(runtime, sources);
    if (kernels_.front()->resident(shape_) < (shape_.cooperative ? Index{shape_.blocks} : 1))
      fail(ErrorKind::device, "the device refuses ", sources.front().name, " in ", description_);
  }

  [[nodiscard]] bool spills() const { return kernels_.front()->usage().local_bytes > kMostSpilledBytes; }

  [[nodiscard]] std::string_view strategy() const override { return name_of(reach_); }
  [[nodiscard]] std::string explain() const override { return description_; }
  [[nodiscard]] bool works_in_place() const override { return in_registers_; }

 private:
  void launch(const ScanCall& call, AllArguments& arguments) const override {
    arguments.kept = advance(call.workspace, kept_);
    arguments.weights = advance(call.workspace, weights_);
    arguments.ring = advance(call.workspace, ring_);
    if (ring_bytes_ > 0) runtime_.zero(arguments.ring, ring_bytes_, call.stream);
    pack(*kernels_.back(), call);
    kernels_.front()->launch(shape_, &arguments, call.stream);
  }

  Reach reach_;
  bool in_registers_;
  std::string description_;
  LaunchShape shape_;
  Index ring_bytes_;
  Index weights_, ring_, kept_ = 0;
  std::vector<const Kernel*> kernels_;
};

class Apart final : public Runner {
 public:
  Apart(Runtime& runtime, const cell::Program& program, const Setting& setting)
      : Runner(runtime, program, setting.problem) {
    const Schedule schedule(setting.lowered, Keeping::registers);
    const int width = setting.lowered.widest();
    // Little but the wait for its inputs holds up a small cell.
    const Schedule::Load load = schedule.load(setting.lowered, width);
    const int ahead = load.registers > 32 || load.operations > 400 ? 1 : (load.operations > 100 ? 4 : 8);
    shape_ = {.blocks = narrow<unsigned>(divide_up(problem_.batch * width, kThreads), "a cell's count of blocks"),
              .threads = kThreads};
    kernel_ = &load_kernel(
        runtime, cell_source("apart", text("Apart<scan::Cell, ", kThreads, ">"),
                             cell_text(setting.lowered, schedule, problem_, {width, ahead, false, real_of(problem_)})));
  }

  [[nodiscard]] std::string_view strategy() const override { return name_of(Reach::block); }
  [[nodiscard]] std::string explain() const override { return "no unit needs another, so each has a thread"; }
  [[nodiscard]] bool works_in_place() const override { return false; }

 private:
  static constexpr int kThreads = 128;

  void launch(const ScanCall& call, AllArguments& arguments) const override {
    kernel_->launch(shape_, &arguments, call.stream);
  }

  LaunchShape shape_;
  const Kernel* kernel_;
};

}  // namespace

std::unique_ptr<Scan> make_resident(Runtime& runtime, const cell::Program& program, const Setting& setting,
                                    const TeamPlan& plan, bool minds) {
  auto made = std::make_unique<Resident>(runtime, program, setting, plan);
  return minds && made->spills() ? nullptr : std::move(made);
}

std::unique_ptr<Scan> make_apart(Runtime& runtime, const cell::Program& program, const Setting& setting) {
  return std::make_unique<Apart>(runtime, program, setting);
}

}  // namespace recurra::gpu::scan

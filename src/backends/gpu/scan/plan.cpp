#include "backends/gpu/scan/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

namespace recurra::gpu::scan {
namespace {

// Few sizes, so that a batch of another size mostly finds its kernel compiled.
constexpr std::array kSequenceCounts = {1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64};
constexpr std::array kAddendCounts = {1, 2, 3, 4, 6, 8, 16};
constexpr Index kMostUnrolled = 6000;  // operations of a thread; more would take seconds to compile
constexpr int kWorkingRegisters = 64;

// In cycles, and bytes a cycle, as on an H100.
constexpr double kMeeting = 90;
constexpr double kClusterLatency = 250, kClusterRate = 20;
constexpr double kGridLatency = 1100, kGridRate = 16;
constexpr double kSharedRate = 110;
constexpr double kLaunch = 5000;

Strategy strategy_of(Reach reach) {
  return reach == Reach::block ? Strategy::block : (reach == Reach::cluster ? Strategy::cluster : Strategy::grid);
}

Format format_of(const Setting& setting, Reach reach, const Request& request) {
  const DeviceProperties& device = setting.device();
  if (setting.problem.precision == ScanPrecision::float64) return Format::float64;
  const bool has_units = device.capability >= 75 && (reach != Reach::grid || device.posts_packets);
  if (!has_units || !request.allows_family(Pass::forward, "mma")) return Format::float32;
  return setting.problem.precision == ScanPrecision::ten_bits ? Format::rounded : Format::split;
}

Index weights_of(const Lowered& lowered) {
  Index weights = 0;
  for (const ProductStage& stage : lowered.stages) {
    for (const Product& product : stage.products) weights += Index{product.depth} * product.rows;
  }
  return weights;
}

int input_bytes(const TeamTiling& team, const StageTiling& stage) {
  return stage.slots * team.sequences * stage.input_pitch(team.format);
}
int partial_bytes(const TeamTiling& team, const Division& division) {
  return (division.tiling().direct ? 0 : division.most_jobs()) * team.sequences *
         StageTiling::partial_pitch(team.format);
}
int addends_in_row(const TeamTiling& team, const StageTiling& stage) {
  return team.reach == Reach::grid ? 1 : stage.addends;
}
int warp_fragments(const TeamTiling& team, const StageTiling& stage) {
  return stage.jobs * fragments_of(team.format, stage.chunk);
}

double exchange_cycles(const TeamTiling& team, double sent, double received) {
  if (team.reach == Reach::block) return kMeeting + sent / kSharedRate;
  if (team.reach == Reach::cluster) return kClusterLatency + std::max(sent, received) / kClusterRate;
  return kGridLatency + kMeeting + (sent / 2 + received) / kGridRate;
}

double multiply_cycles(const DeviceProperties& device, const TeamTiling& team, const Division& division) {
  const StageTiling& stage = division.tiling();
  const double weights = 1.0 * ceil_div(division.most_jobs(), 4) * 4 * kJobRows * stage.chunk;
  if (!is_scaled(team.format)) {
    const double rate = device.float_rate / (team.format == Format::float64 ? device.float64_slowness : 1);
    return std::max(weights * team.sequences / std::min(0.8 * rate, 200.0 / real_bytes(team.format)),
                    stage.jobs * ceil_div(team.sequences, 4) * (60.0 + 5 * stage.chunk));
  }
  const int passes = team.format == Format::split ? 3 : 1;
  const int tiles = ceil_div(team.sequences, 8);
  return std::max(weights * 8 * tiles * passes * 2 / (0.6 * device.tensor_rate),
                  stage.jobs * ceil_div(tiles, 2) * stage.chunk * passes * 1.1) +
         110.0 * stage.jobs * ceil_div(tiles, 2);
}

double stage_cycles(const DeviceProperties& device, const TeamTiling& team, const Division& division) {
  const StageTiling& stage = division.tiling();
  const double chunk_bytes = 16.0 * stage.packets(team.format);
  const double row_bytes = real_bytes(team.format) * kJobRows;
  const int copies = team.reach == Reach::cluster ? stage.readers : 1;
  const double encoding = 150.0 * ceil_div(team.owned * stage.chunks * stage.value_packets(team.format), team.threads);
  const double adding =
      stage.direct ? -kMeeting
                   : (50.0 + 10 * stage.longest) *
                         ceil_div(stage.strands * team.sequences * StageTiling::sum_packets(team.format), team.threads);
  const double sums = 1.0 * team.owned * stage.addends * stage.rows * real_bytes(team.format);
  return 2 * kMeeting + encoding + adding + multiply_cycles(device, team, division) +
         (2 * partial_bytes(team, division) + sums) / kSharedRate +
         exchange_cycles(team, chunk_bytes * team.owned * stage.chunks * copies,
                         chunk_bytes * stage.slots * team.sequences) +
         exchange_cycles(team, row_bytes * stage.strands * team.sequences, sums);
}

class Search {
 public:
  Search(const Setting& setting, int spare)
      : setting_(setting),
        request_(setting.problem.backend),
        spare_(spare),
        schedule_(setting.lowered, Keeping::registers) {}

  std::optional<TeamPlan> run() && {
    const int multiprocessors = setting_.device().multiprocessors;
    try_teams(Reach::block, 1, multiprocessors);
    if (setting_.lowered.stages.empty()) return std::move(best_);
    for (int blocks = 2; blocks <= kLargestCluster; ++blocks)
      try_teams(Reach::cluster, blocks, setting_.hardware.resident_clusters.at(blocks));
    std::set<int> sizes;
    for (int teams = 1; setting_.device().cooperates && teams <= multiprocessors / 2; ++teams)
      sizes.insert({multiprocessors / teams, static_cast<int>(std::bit_floor<unsigned>(multiprocessors / teams))});
    for (const int blocks : sizes) try_teams(Reach::grid, blocks, multiprocessors / blocks);
    return std::move(best_);
  }

 private:
  [[nodiscard]] int thread_registers(int threads) const {
    return std::min(255, setting_.device().portable.registers / threads);
  }

  void try_teams(Reach reach, int blocks, int at_once) {
    const Format format = format_of(setting_, reach, request_);
    const Index room = Index{blocks} * (setting_.device().shared_bytes + 3 * setting_.device().portable.registers);
    if (at_once == 0 || weights_of(setting_.lowered) * 16 / packet_values(format) > room) return;
    for (const int threads : {128, 256, 512}) {
      if (threads == 512 && !setting_.shuffles()) continue;
      std::vector<std::vector<Division>> options;
      for (const int sequences : kSequenceCounts) {
        const auto owned = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(sequences, blocks)));
        if (owned > threads / 32) break;
        const bool allowed = setting_.lowered.stages.empty() ||
                             request_.allows(Pass::forward, strategy_of(reach),
                                             {{"groups", blocks}, {"sequences", sequences}, {"threads", threads}});
        if (!allowed) continue;
        if (options.empty()) options = divisions(format, blocks, threads);
        try_team({reach, format, threads, blocks, sequences, owned}, options, at_once);
        if (Index{sequences} * at_once >= setting_.problem.batch) break;
      }
    }
  }

  // By stage.
  [[nodiscard]] std::vector<std::vector<Division>> divisions(Format format, int blocks, int threads) const {
    std::vector<std::vector<Division>> all;
    for (const ProductStage& stage : setting_.lowered.stages) {
      const int depth = std::ranges::max(stage.products, {}, &Product::depth).depth;
      all.emplace_back();
      for (int chunk = 32; chunk <= 32 * packet_values(format) && (chunk == 32 || chunk < 2 * depth); chunk *= 2) {
        for (const int addends : kAddendCounts) {
          if (addends <= std::min(blocks, ceil_div(depth, chunk)))
            all.back().emplace_back(stage, format, chunk, addends, blocks, threads / 32);
        }
      }
    }
    return all;
  }

  // If the fastest divisions do not fit, leaner ones may.
  void try_team(const TeamTiling& team, const std::vector<std::vector<Division>>& options, int at_once) {
    for (const double price : {0.002, 0.02, 1.0}) {
      std::vector<const Division*> chosen;
      chosen.reserve(options.size());
      for (const std::vector<Division>& divisions : options) {
        chosen.push_back(&*std::ranges::min_element(divisions, {}, [&](const Division& each) {
          const StageTiling& stage = each.tiling();
          const double bytes = 16.0 * team.threads * warp_fragments(team, stage) + input_bytes(team, stage) +
                               partial_bytes(team, each) +
                               1.0 * team.owned * addends_in_row(team, stage) * stage.rows * real_bytes(team.format);
          return stage_cycles(setting_.device(), team, each) + price * bytes;
        }));
      }
      if (try_plan(team, chosen, at_once, Keeping::registers) || try_plan(team, chosen, at_once, Keeping::memory))
        return;
    }
  }

  // Whether it fits.
  bool try_plan(const TeamTiling& team, const std::vector<const Division*>& divisions, int at_once, Keeping keeping) {
    const Schedule::Load load = schedule_.load(setting_.lowered, team.threads / team.owned);
    const bool in_registers = keeping == Keeping::registers;
    const Index cell_registers = in_registers ? load.registers * setting_.real_bytes() / 4 : 0;
    const Index free = thread_registers(team.threads) - kWorkingRegisters - spare_ - cell_registers;
    if (in_registers && (free < 0 || load.operations > kMostUnrolled)) return false;

    TeamPlan plan = {.team = team, .keeping = keeping};
    for (const Division* division : divisions) plan.stages.push_back(division->tiling());
    hold(plan, std::max<Index>(free, 0) / 4);
    if (!lay_out(plan, divisions)) return false;

    // A warp alone waits for each result; many wait for the schedulers.
    plan.cycles = 1.0 * load.operations * std::max(2.0, team.threads / 128.0) * (in_registers ? 1 : 6) *
                  (team.format == Format::float64 ? setting_.device().float64_slowness : 1);
    for (const int meetings : schedule_.meetings) plan.cycles += (1 + 2 * meetings) * kMeeting;
    for (std::size_t i = 0; i < divisions.size(); ++i) {
      const StageTiling& stage = plan.stages[i];
      const double shared = 16.0 * team.threads * (warp_fragments(team, stage) - stage.jobs * stage.held) *
                            ceil_div(team.sequences, is_scaled(team.format) ? 16 : 4);
      plan.cycles += stage_cycles(setting_.device(), team, *divisions[i]) + 0.6 * shared / kSharedRate;
    }
    const Index tiles = divide_up(setting_.problem.batch, team.sequences);
    plan.cycles *= static_cast<double>(divide_up(tiles, at_once));
    plan.teams = static_cast<int>(std::min<Index>(tiles, team.reach == Reach::block ? 8 * at_once : at_once));
    if (best_ && best_->cycles <= plan.cycles) return true;
    for (const Division* division : divisions) plan.divisions.push_back(*division);
    best_ = std::move(plan);
    return true;
  }

  // Each stage gets its share of a thread's fragments.
  static void hold(TeamPlan& plan, Index free) {
    Index wanted = 0;
    for (const StageTiling& stage : plan.stages) wanted += warp_fragments(plan.team, stage);
    for (StageTiling& stage : plan.stages) {
      const int own = warp_fragments(plan.team, stage);
      stage.held = static_cast<int>(std::min<Index>(own, free * own / wanted) / stage.jobs);
      free -= Index{stage.held} * stage.jobs;
      wanted -= own;
    }
  }

  [[nodiscard]] bool lay_out(TeamPlan& plan, const std::vector<const Division*>& divisions) const {
    const Lowered& lowered = setting_.lowered;
    TeamTiling& team = plan.team;
    Index size = 0;
    const auto take = [&](Index count) { return static_cast<int>(std::exchange(size, size + round_up(count, 16))); };
    take(lowered.board_width);
    for (std::size_t i = 0; i < divisions.size(); ++i) {
      StageTiling& stage = plan.stages[i];
      stage.operands_at = take(lowered.stages[i].operand_width);
      stage.results_at = take(Index{addends_in_row(team, stage)} * stage.rows);
      stage.common_at = team.common_entries;
      team.common_entries += stage.chunks * (2 + (team.reach == Reach::cluster ? stage.readers : 0));
    }
    size *= setting_.real_bytes();
    team.row_bytes = static_cast<int>(size);
    size *= team.owned;
    for (std::size_t i = 0; i < divisions.size(); ++i) {
      StageTiling& stage = plan.stages[i];
      stage.own_at = team.common_entries + team.own_entries;
      team.own_entries += stage.strands_at(team.warps()) + 3 * stage.strands - stage.own_at;
      stage.inputs_at = take(input_bytes(team, stage));
      stage.partials_at = take(partial_bytes(team, *divisions[i]));
      stage.weights_at = take(Index{16} * team.threads * (warp_fragments(team, stage) - stage.jobs * stage.held));
      stage.ring_at = team.ring_packets;
      team.ring_packets += team.sequences * (stage.chunks * stage.packets(team.format) +
                                             stage.addends * stage.rows * setting_.real_bytes() / 16);
      stage.records_at = static_cast<int>(plan.fragments);
      plan.fragments += Index{divisions[i]->records().back()} * fragments_of(team.format, stage.chunk);
    }
    team.totals_at = take(Index{team.threads + lowered.totals * team.warps()} * setting_.real_bytes());
    team.table_at = take(Index{4} * (team.common_entries + team.own_entries));
    team.arrivals_at = take(16 * std::ssize(divisions));
    plan.shared_bytes = static_cast<int>(size);
    return size <= setting_.device().shared_bytes;
  }

  const Setting& setting_;
  Request request_;
  int spare_;
  Schedule schedule_;
  std::optional<TeamPlan> best_;
};

}  // namespace

std::optional<TeamPlan> plan_team(const Setting& setting, int spare) { return Search(setting, spare).run(); }

double stepwise_cycles(const Setting& setting) {
  const DeviceProperties& device = setting.device();
  const ScanPrecision precision = setting.problem.precision;
  const auto batch = static_cast<double>(setting.problem.batch);
  const double fmas = device.float_rate / (precision == ScanPrecision::float64 ? device.float64_slowness : 1);
  const double rate = precision == ScanPrecision::ten_bits && device.tf32 ? device.tensor_rate / 8 : 0.7 * fmas;
  const auto weights = static_cast<double>(weights_of(setting.lowered));
  const Schedule::Load load = Schedule(setting.lowered, Keeping::registers).load(setting.lowered, 1);
  double cycles =
      weights * batch / (rate * device.multiprocessors) +
      (weights / 2 + 2 * batch * static_cast<double>(load.registers)) * setting.real_bytes() / device.memory_rate;
  for (const ProductStage& stage : setting.lowered.stages)
    cycles += kLaunch * (1 + std::min<double>(2, static_cast<double>(stage.products.size())));
  return std::max(cycles, kLaunch);
}

}  // namespace recurra::gpu::scan

#include "backends/cpu/threads.hpp"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <limits>
#include <thread>
#include <tuple>

#include "backends/cpu/pool.hpp"
#include "cpu/instruction_sets.hpp"
#include "support/host_call.hpp"

namespace recurra::test {
namespace {

class CpuThreads : public OnEachInstructionSet {
 protected:
  // Also checks that both passes are split as the test intends: by directions x batch slices x hidden units.
  static void expect_agreement(Problem problem, const Batch& batch, const std::string& split) {
    problem.resets = true;
    for (const Plan::Choice& choice : Plan(with_batch(trained(problem), batch)).explain()) {
      EXPECT_TRUE(choice.reason.ends_with(split)) << choice.reason << " is not " << split;
    }
    EXPECT_TRUE(agrees(trained(problem), batch, {.resets = 0.1, .cell_states = true}));
  }
};
INSTANTIATE_TEST_SUITE_P(, CpuThreads, CpuThreads::all(), CpuThreads::name);

TEST_P(CpuThreads, DirectionsAndBatchSlicesAgree) {
  for (const BatchKind kind : kBatchKinds) {
    for (const CellKind cell : kCells) {
      expect_agreement({.cell = cell, .input = 7, .hidden = 13, .direction = Direction::both, .threads = 6},
                       random_batch(kind, 30, 35), "2 x 3 x 1");
    }
  }
}

TEST_P(CpuThreads, SharesOfTheHiddenUnitsAgree) {
  for (const CellKind cell : {CellKind::lstm, CellKind::gru, CellKind::tanh}) {
    expect_agreement({.cell = cell, .input = 35, .hidden = 283, .threads = 3}, Batch::dense(20, 1), "1 x 1 x 3");
  }
  expect_agreement({.input = 35, .hidden = 281, .threads = 2}, Batch::dense(3, 1), "1 x 1 x 2");
  expect_agreement({.cell = CellKind::gru, .input = 1, .hidden = 157, .direction = Direction::both, .threads = 4},
                   Batch::dense(270, 1), "2 x 1 x 2");
}

TEST_P(CpuThreads, SharesOfAProjectionAgreeEvenWhenSomeAreEmpty) {
  for (const Index projection : {3, 107}) {
    const std::vector<Index> lengths = {0, 9};
    expect_agreement(
        {.input = 300, .hidden = 283, .projection = projection, .direction = Direction::reverse, .threads = 3},
        Batch::padded(11, lengths), "1 x 1 x 3");
  }
}

TEST_P(CpuThreads, ARecurrenceAgreesWhenOtherThreadsFeedIt) {
  const std::vector<Index> lengths = {151, 200};
  for (const CellKind cell : {CellKind::lstm, CellKind::gru}) {
    for (const auto& [batch, threads, split] : {std::tuple{Batch::dense(200, 1), 2, "feeders = 1 x 1 x 2"},
                                                {Batch::dense(145, 1), 3, "feeders = 1 x 1 x 3"},
                                                {Batch::padded(200, lengths), 4, "feeders = 1 x 2 x 2"}}) {
      const Problem problem = trained({.cell = cell, .input = 150, .hidden = 41, .threads = threads});
      const std::string reason = Plan(with_batch(problem, batch)).explain()[0].reason;
      EXPECT_TRUE(reason.ends_with(split)) << reason << " is not " << split;
      EXPECT_TRUE(agrees(problem, batch, {.cell_states = true}));
    }
  }
}

TEST_P(CpuThreads, SlicesOfThousandsOfRowsAgree) {
  expect_agreement({.input = 3, .hidden = 5, .projection = 2, .threads = 2}, random_batch(BatchKind::padded, 70, 301),
                   "1 x 2 x 1");
}

TEST_P(CpuThreads, DropoutAgreesOnSeveralThreads) {
  EXPECT_TRUE(
      agrees(trained({.input = 3, .hidden = 11, .layers = 2, .dropout = 0.4, .threads = 3}), Batch::dense(29, 31)));
}

// A call that is large enough to use all its threads, on both the batch and the hidden units.
class WideCall {
 public:
  explicit WideCall(int threads)
      : batch_(random_batch(BatchKind::padded, 12, 5)),
        plan_(with_batch({.input = 9,
                          .hidden = 150,
                          .direction = Direction::both,
                          .training = true,
                          .threads = threads,
                          .oversubscribe = true},
                         batch_)),
        operands_(random_operands(plan_.problem(), batch_)) {}

  // Every result, end to end.
  [[nodiscard]] Values run() const {
    HostCall call(plan_, batch_, operands_);
    EXPECT_TRUE(call.run().empty());
    const Results results = call.results();
    Values all;
    for_each_result(
        [&](const auto& /*name*/, Pass, const Values& values) { all.insert(all.end(), values.begin(), values.end()); },
        results);
    return all;
  }

 private:
  Batch batch_;
  Plan plan_;
  Operands operands_;
};

TEST(CpuTeams, ResultsRepeatBitForBitHoweverFewThreadsAreGranted) {
  const WideCall call(12);
  const Values expected = call.run();
  for (const int limit : {1, 2, 3, 5, 8, 12}) {
    Values actual;
    int granted = 0;
#pragma omp teams num_teams(1) thread_limit(limit)
    {
      actual = call.run();
      cpu::run_on_threads(12, [&](cpu::Thread thread) {
        if (thread.index == 0) {
          granted = thread.count;
        }
      });
    }
    EXPECT_EQ(granted, limit);
    EXPECT_TRUE(actual == expected) << "with " << limit;
  }
}

TEST(CpuTeams, CallsFromTheThreadsOfAParallelRegionAreIndependent) {
  for (const int threads : {1, 4}) {
    const WideCall call(threads);
    const Values expected = call.run();
    // One thread never calls, so a barrier that bound to this region would hang.
#pragma omp parallel num_threads(3)
    if (omp_get_thread_num() > 0) {
      EXPECT_TRUE(call.run() == expected);
    }
  }
}

TEST(CpuTeams, ALayerIsPlannedForNoMoreThreadsThanItHasCores) {
  cpu_set_t allowed, one;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  for (const bool oversubscribe : {false, true}) {
    const Problem problem = {.input = 9, .hidden = 150, .training = true, .threads = 8, .oversubscribe = oversubscribe};
    for (const Plan::Choice& choice : Plan(with_batch(problem, Batch::dense(100, 64))).explain()) {
      EXPECT_NE(choice.reason.ends_with("one thread"), oversubscribe) << choice.reason;
    }
  }
  EXPECT_EQ(sched_setaffinity(0, sizeof(allowed), &allowed), 0);
}

TEST(CpuTeams, OneThreadNeverEntersOpenMp) {
  cpu::run_on_threads(1, [](cpu::Thread /*thread*/) { EXPECT_EQ(omp_get_level(), 0); });
  cpu::run_on_threads(2, [](cpu::Thread /*thread*/) { EXPECT_EQ(omp_get_level(), 1); });
}

TEST(CpuTeams, AForkedChildGetsTheSameResults) {
  const WideCall call(4);
  const Values expected = call.run();
  const auto in_child = [&] {
    alarm(60);
    std::_Exit(call.run() == expected ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}

TEST(CpuTeams, OurOwnThreadsServeTeamsOfAnySizeFromSeveralCallersAndAfterAFork) {
  const auto everyone_comes = [] {
    bool came = true;
    for (const int threads : {2, 5, 3, 5, 2}) {
      std::atomic<int> present = 0;
      cpu::run_on_own_threads(threads, [&](int index, int count) { present += count == threads ? 1 << index : 0; });
      came = came && present == (1 << threads) - 1;
    }
    return came;
  };
  std::thread other([&] { EXPECT_TRUE(everyone_comes()); });
  EXPECT_TRUE(everyone_comes());
  other.join();
  EXPECT_EXIT((alarm(60), std::_Exit(everyone_comes() ? 0 : 1)), testing::ExitedWithCode(0), "");
}

bool flushes_subnormals() {
  const volatile float least = std::numeric_limits<float>::min();
  const volatile float half = least / 2;
  return half == 0;
}

TEST(CpuTeams, SubnormalsAreFlushedOnEveryThreadAndOnlyDuringACall) {
  for (const int threads : {1, 3}) {
    cpu::run_on_threads(threads, [](cpu::Thread /*thread*/) { EXPECT_TRUE(flushes_subnormals()); });
#pragma omp parallel num_threads(3)
    EXPECT_FALSE(flushes_subnormals());
  }
}

}  // namespace
}  // namespace recurra::test

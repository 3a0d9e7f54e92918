#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "recurra/recurra.hpp"

namespace {

using Pair = std::array<float, 2>;

// With unit weights and positive inputs, a ReLU cell is a running sum.
recurra::Model running_sum(recurra_direction direction = RECURRA_FORWARD) {
  recurra::Config config;
  config.cell = RECURRA_RNN_RELU;
  config.direction = direction;
  config.flags = RECURRA_NO_BIAS;
  config.input_size = config.hidden_size = config.layers = 1;
  const float one = 1;
  const recurra_weights weights = {&one, &one, nullptr, nullptr, nullptr};
  return {config, {&weights, 1}};
}

TEST(CModel, RunsSequencesOfUnequalLengthsFromAState) {
  const std::array<float, 4> x = {1, 2, 4, 8};
  const Pair h0 = {100, 200};
  std::array<float, 4> y{};
  Pair hn{};
  const auto batch = recurra::Batch::padded(2, std::array<int64_t, 2>{1, 2});
  running_sum().run(batch, x.data(), h0.data(), nullptr, y.data(), hn.data());
  EXPECT_EQ(y, (std::array<float, 4>{101, 202, 0, 210}));
  EXPECT_EQ(hn, (Pair{101, 210}));
}

TEST(CModel, AStreamCarriesItsStateWhichCanBeReadSetAndReset) {
  recurra::Stream stream = running_sum().stream(2);
  const auto step = [&](Pair x) {
    Pair y{};
    stream.step(x.data(), y.data());
    return y;
  };
  step({1, 2});
  EXPECT_EQ(step({4, 8}), (Pair{5, 10}));
  Pair saved{};
  stream.get_state(saved.data());
  stream.reset();
  EXPECT_EQ(step({1, 1}), (Pair{1, 1}));
  stream.set_state(saved.data());
  EXPECT_EQ(step({1, 1}), (Pair{6, 11}));
}

TEST(CModel, AMistakeIsNamedAndLeavesTheStateAlone) {
  const auto failed_with = [](recurra_status status, std::string_view words) {
    const std::string_view message = recurra_last_error();
    return testing::AssertionResult(status == RECURRA_INVALID_ARGUMENT && message.starts_with(words)) << message;
  };
  recurra::Stream stream = running_sum().stream();
  float value = 3;
  stream.set_state(&value);
  EXPECT_TRUE(failed_with(recurra_stream_step(stream.get(), nullptr, &value), "x is null"));
  EXPECT_TRUE(failed_with(recurra_stream_step(nullptr, &value, &value), "stream is null"));
  EXPECT_TRUE(failed_with(recurra_stream_set_state(stream.get(), nullptr, &value), "c is given"));
  value = 0;
  stream.get_state(&value);
  EXPECT_EQ(value, 3);

  recurra_stream* none = stream.get();
  EXPECT_TRUE(failed_with(recurra_stream_create(running_sum(RECURRA_REVERSE).get(), 1, &none), "this model runs in"));
  EXPECT_EQ(none, nullptr);
  EXPECT_TRUE(failed_with(recurra_stream_create(running_sum().get(), -1, &none), "the batch size is -1"));
}

// Runs `work` in a process that any system call but exit would end, as waiting for a lock or a thread would need.
template <class Work>
[[noreturn]] void without_system_calls(const Work& work) {
  std::array<sock_filter, 4> filter = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog program = {filter.size(), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    _exit(2);
  }
  work();
  syscall(SYS_exit_group, 0);
  __builtin_unreachable();
}

TEST(CModel, AStepMakesNoSystemCallEvenIfTheModelHasThreads) {
  recurra::Config config;
  config.input_size = config.hidden_size = 512;
  config.layers = 1;
  config.threads = 4;
  const std::vector<float> values(std::size_t{4} * 512 * 512, 0.001F);
  const recurra_weights weights = {values.data(), values.data(), values.data(), values.data(), nullptr};
  recurra::Stream stream = recurra::Model(config, {&weights, 1}).stream();
  std::vector<float> y(512);
  const auto steps = [&] {
    for (int step = 0; step < 3; ++step) {
      stream.step(values.data(), y.data());
    }
    stream.reset();
  };
  EXPECT_EXIT(without_system_calls([] { getppid(); }), testing::KilledBySignal(SIGSYS), "");
  EXPECT_EXIT(without_system_calls(steps), testing::ExitedWithCode(0), "");
}

}  // namespace

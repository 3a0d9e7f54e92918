#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cmath>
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

TEST(CModel, AStreamTakesSeveralStepsAndRestartsSomeSequences) {
  recurra::Stream stream = running_sum().stream(2);
  const std::array<float, 6> x = {1, 2, 4, 8, 16, 32};
  std::array<float, 6> y{};
  stream.run(3, x.data(), y.data());
  EXPECT_EQ(y, (std::array<float, 6>{1, 2, 5, 10, 21, 42}));
  stream.reset(std::array<int64_t, 1>{1});
  stream.run(0, nullptr, nullptr);
  EXPECT_THROW(stream.reset(std::array<int64_t, 2>{0, 2}), recurra::Error);
  EXPECT_THROW(stream.run(-1, x.data(), y.data()), recurra::Error);
  stream.run(1, x.data(), y.data());
  EXPECT_EQ((Pair{y[0], y[1]}), (Pair{22, 2}));
}

// With no weights but the input's and the peepholes, and linear activations, an LSTM is a polynomial.
TEST(CModel, TakesOnnxsOptions) {
  recurra::Config config;
  config.flags = RECURRA_NO_BIAS;
  config.input_size = config.hidden_size = config.layers = 1;
  const std::array<float, 4> input = {1, 100, 2, 3};
  const std::array<float, 4> recurrent = {};
  const std::array<float, 3> peepholes = {0.25, 100, 0.5};
  const float* const each_layers = peepholes.data();
  const recurra_weights weights = {input.data(), recurrent.data(), nullptr, nullptr, nullptr};
  std::array<recurra_activation, 3> activations = {
      {{RECURRA_ACTIVATION_AFFINE, 0.5, 0}, {RECURRA_ACTIVATION_RELU, 0, 0}, {RECURRA_ACTIVATION_AFFINE, 1, 1}}};
  recurra_onnx_options options = {sizeof options, 3.5, 0, 1, activations.data(), 3, &each_layers, 1};
  const auto make = [&] { return recurra::Model(config, {&weights, 1}, RECURRA_PRECISION_FLOAT32, options); };
  const float x = 1;
  const float c0 = 1;
  float y = 0;
  float c = 0;
  make().run(recurra::Batch::dense(1, 1), &x, nullptr, &c0, &y, nullptr, &c);
  EXPECT_EQ(c, 0.375F * 1 + 0.625F * 2);
  EXPECT_EQ(y, 0.5F * 3.5F * (c + 1));

  activations[1].kind = 11;
  EXPECT_THROW(make(), recurra::Error);
  options.activation_count = 0;
  options.reset_before = 1;
  EXPECT_THROW(make(), recurra::Error);
  config.cell = RECURRA_GRU;
  options.input_forget = 0;
  options.peephole_count = 0;
  EXPECT_NO_THROW(make());
}

TEST(CModel, AQuantizedOneIsNearTheExactOneButNotEqual) {
  constexpr int64_t kSize = 100;
  recurra::Config config;
  config.cell = RECURRA_GRU;
  config.input_size = config.hidden_size = kSize;
  config.layers = 1;
  std::vector<float> values(3 * kSize * kSize);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = std::sin(static_cast<float>(i * i % 1009)) / 10;
  }
  const recurra_weights weights = {values.data(), values.data(), values.data(), values.data(), nullptr};
  const auto outputs = [&](recurra_precision precision) {
    std::vector<float> y(2 * kSize);
    recurra::Model(config, {&weights, 1}, precision).stream().run(2, values.data(), y.data());
    return y;
  };
  const std::vector<float> exact = outputs(RECURRA_PRECISION_FLOAT32);
  for (const auto precision : {RECURRA_PRECISION_FLOAT16, RECURRA_PRECISION_BFLOAT16, RECURRA_PRECISION_INT8}) {
    const std::vector<float> y = outputs(precision);
    EXPECT_NE(y, exact);
    for (std::size_t i = 0; i < y.size(); ++i) {
      ASSERT_NEAR(y[i], exact[i], 2e-3) << precision;
    }
  }
  recurra_model* none = nullptr;
  EXPECT_EQ(recurra_model_create_quantized(&config, &weights, 1, 4, &none), RECURRA_UNSUPPORTED);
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
  recurra::Stream quantized = recurra::Model(config, {&weights, 1}, RECURRA_PRECISION_INT8).stream(4);
  std::vector<float> y(std::size_t{5} * 4 * 512);
  const auto steps = [&] {
    for (int step = 0; step < 3; ++step) {
      stream.step(values.data(), y.data());
    }
    stream.reset();
    quantized.run(5, values.data(), y.data());
  };
  EXPECT_EXIT(without_system_calls([] { getppid(); }), testing::KilledBySignal(SIGSYS), "");
  EXPECT_EXIT(without_system_calls(steps), testing::ExitedWithCode(0), "");
}

}  // namespace

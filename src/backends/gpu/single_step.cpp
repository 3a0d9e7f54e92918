#include "backends/gpu/single_step.hpp"

#include "backends/gpu/kernel_sources.hpp"

namespace recurra::gpu {

SingleStepPass::SingleStepPass(Runtime& runtime, const Problem& problem, Index layer)
    : LayerPass(runtime, problem, layer),
      kernel_(load_kernel(runtime, single_step_source(problem))),
      shape_{.blocks =
                 narrow<unsigned>(problem.hidden * divide_up(problem.batch, kSingleStepSequences), "the grid's size"),
             .planes = static_cast<unsigned>(problem.directions()),
             .threads = kSingleStepThreads,
             .shared_bytes =
                 2 * cell_.gates * kSingleStepSequences * kSingleStepPitch * static_cast<int>(sizeof(float))} {}

void SingleStepPass::run(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  SingleStepArguments arguments = {
      describe_forward(call, inputs, outputs), inputs.x, static_cast<int>(input_width_), {}, {}};
  for (int direction = 0; direction < problem_.directions(); ++direction) {
    arguments.input_weights[direction] = inputs.weights[direction].input;
    arguments.recurrent_weights[direction] = inputs.weights[direction].recurrent;
  }
  kernel_.launch(shape_, &arguments, call.stream);
}

}  // namespace recurra::gpu

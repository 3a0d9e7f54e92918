"""sb3-contrib's RecurrentPPO, with `resets` in place of its loop over steps.

    pip install sb3-contrib
    python examples/sb3_recurrent_ppo.py

Whenever an episode begins within a minibatch, RecurrentPPO calls its LSTMs one step at a time, to clear their states.
The two lines of `use_resets` make that one call. This trains CartPole from one seed with and without them, compares the
weights that the two end with, and times an update.
"""

import argparse
import statistics
import time

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from torch import Tensor

import recurra

ENVIRONMENTS = 8
TOLERANCE = 0.02  # of the change in the weights: Adam makes a whole step even of a gradient that is all rounding

State = tuple[Tensor, Tensor]


def in_one_call(features: Tensor, state: State, starts: Tensor, lstm: torch.nn.LSTM) -> tuple[Tensor, State]:
    """sb3-contrib lays the sequences end to end."""
    sequences = state[0].shape[1]
    x, resets = features.view(sequences, -1, lstm.input_size), starts.view(sequences, -1).bool()
    y, state = lstm(x.transpose(0, 1), state, resets=resets.T)
    return y.transpose(0, 1).flatten(0, 1), state


def use_resets(agent: RecurrentPPO) -> None:
    recurra.accelerate(agent.policy)
    agent.policy._process_sequence = in_one_call  # type: ignore[assignment]


class TimedPPO(RecurrentPPO):
    seconds: list[float]

    def train(self) -> None:
        start = time.perf_counter()
        super().train()  # which reads its losses, and so waits for the device
        self.seconds.append(time.perf_counter() - start)


def trained(options: argparse.Namespace, with_resets: bool) -> tuple[Tensor, float]:
    """The change in the weights, and the median time of an update."""
    rollout = ENVIRONMENTS * options.steps
    world = make_vec_env("CartPole-v1", ENVIRONMENTS)
    agent = TimedPPO(
        "MlpLstmPolicy", world, n_steps=options.steps, batch_size=rollout // 2, n_epochs=options.epochs, seed=0
    )
    agent.seconds = []
    if with_resets:
        use_resets(agent)
    before = agent.policy.parameters_to_vector()
    agent.learn(options.updates * rollout)
    return torch.from_numpy(agent.policy.parameters_to_vector() - before), statistics.median(agent.seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--updates", type=int, default=3)
    parser.add_argument("--steps", type=int, default=64, help="of each environment, between updates")
    parser.add_argument("--epochs", type=int, default=4, help="of each update")
    options = parser.parse_args()
    if min(options.updates, options.steps, options.epochs) < 1:
        parser.error("--updates, --steps and --epochs must be at least 1")

    (expected, before), (actual, after) = trained(options, False), trained(options, True)
    difference = float((actual - expected).norm() / expected.norm())
    print(f"an update takes {before * 1e3:.0f} ms with the loop, and {after * 1e3:.0f} ms with resets=")
    print(f"the weights differ by {difference:.1e} of what training changed")
    return int(not difference <= TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())

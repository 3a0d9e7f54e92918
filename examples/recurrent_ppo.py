"""Recurrent PPO, where `resets` replaces the loop over steps in the update.

    python examples/recurrent_ppo.py

The task needs memory: an episode shows a cue in its first step, and pays for repeating it in its last.
Episodes have random lengths, so they begin anywhere in a rollout.
"""

import argparse
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Categorical

import recurra.nn

ENVIRONMENTS, STEPS, HIDDEN, CUES = 64, 32, 64, 4
DISCOUNT, GAE_LAMBDA, CLIP, EPOCHS, MINIBATCHES = 0.99, 0.95, 0.2, 4, 2

State = tuple[Tensor, Tensor]


class Recall:
    """Environments side by side. Each starts a new episode as soon as one ends."""

    def __init__(self) -> None:
        self.cue = torch.randint(CUES, (ENVIRONMENTS,))
        self.steps_left = torch.randint(2, 8, (ENVIRONMENTS,))
        self.first = torch.ones(ENVIRONMENTS, dtype=torch.bool)  # whether this step begins an episode

    def observe(self) -> Tensor:
        shown = torch.nn.functional.one_hot(self.cue, CUES) * self.first[:, None]
        return torch.cat([shown, self.steps_left[:, None] == 1], dim=1).float()

    def step(self, action: Tensor) -> Tensor:
        done = self.steps_left == 1
        reward = (done & (action == self.cue)).float()
        self.cue = torch.where(done, torch.randint_like(self.cue, CUES), self.cue)
        self.steps_left = torch.where(done, torch.randint_like(self.steps_left, 2, 8), self.steps_left - 1)
        self.first = done
        return reward


class Agent(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = recurra.nn.LSTM(CUES + 1, HIDDEN)
        self.actor = torch.nn.Linear(HIDDEN, CUES)
        self.critic = torch.nn.Linear(HIDDEN, 1)

    def forward(self, observations: Tensor, first: Tensor, state: State) -> tuple[Categorical, Tensor, State]:
        """Observations are [T, B, features]. Where `first` [T, B] is true, the memory starts from zero."""
        memory, state = self.lstm(observations, state, resets=first)
        return Categorical(logits=self.actor(memory)), self.critic(memory).squeeze(-1), state


@dataclass
class Rollout:
    """The state that it began in, and tensors of [STEPS, ENVIRONMENTS, ...]."""

    state: State
    observations: Tensor
    first: Tensor
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    advantages: Tensor
    returns: Tensor


@torch.no_grad()
def collect(agent: Agent, world: Recall, state: State) -> tuple[Rollout, State]:
    start, steps = state, []
    for _ in range(STEPS):
        observation, first = world.observe()[None], world.first[None]
        policy, value, state = agent(observation, first, state)
        action = policy.sample()
        steps.append((observation, first, action, policy.log_prob(action), value, world.step(action[0])[None]))
    observations, first, actions, log_probs, values, rewards = map(torch.cat, zip(*steps, strict=True))

    _, last_value, _ = agent(world.observe()[None], world.first[None], state)
    carried = DISCOUNT * ~torch.cat([first[1:], world.first[None]])
    advantages = rewards + carried * torch.cat([values[1:], last_value]) - values
    for t in reversed(range(STEPS - 1)):
        advantages[t] += GAE_LAMBDA * carried[t] * advantages[t + 1]
    return Rollout(start, observations, first, actions, log_probs, rewards, advantages, advantages + values), state


def update(agent: Agent, optimizer: torch.optim.Optimizer, rollout: Rollout) -> None:
    for _ in range(EPOCHS):
        for rows in torch.randperm(ENVIRONMENTS).chunk(MINIBATCHES):
            # Every step of these environments in one call, however many episodes they hold.
            state = rollout.state[0][:, rows], rollout.state[1][:, rows]
            policy, values, _ = agent(rollout.observations[:, rows], rollout.first[:, rows], state)

            ratio = (policy.log_prob(rollout.actions[:, rows]) - rollout.log_probs[:, rows]).exp()
            advantages = rollout.advantages[:, rows]
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            loss = (0.5 * (values - rollout.returns[:, rows]).square() - gain - 0.01 * policy.entropy()).mean()

            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--updates", type=int, default=30)
    updates = parser.parse_args().updates

    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        agent, world = Agent(), Recall()
        optimizer = torch.optim.Adam(agent.parameters(), lr=5e-3)
        state = torch.zeros(1, ENVIRONMENTS, HIDDEN), torch.zeros(1, ENVIRONMENTS, HIDDEN)
        for number in range(1, updates + 1):
            rollout, state = collect(agent, world, state)
            update(agent, optimizer, rollout)
            episodes = rollout.first[1:].sum() + world.first.sum()
            print(f"update {number:3}: recalled the cue in {rollout.rewards.sum() / episodes:.0%} of episodes")


if __name__ == "__main__":
    main()

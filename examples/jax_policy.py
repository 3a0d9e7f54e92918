"""A recurrent policy in JAX, trained by policy gradients. `resets` makes a whole rollout one call in the update.

    python examples/jax_policy.py

The task needs memory: an episode shows a cue in its first step, and pays for repeating it in its last.
Episodes have random lengths, so they begin anywhere in a rollout. It needs optax.
"""

import argparse
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import recurra.jax

ENVIRONMENTS, STEPS, HIDDEN, CUES = 64, 32, 64, 4
OPTIMIZER = optax.adam(1e-2)

Array = Any
Parameters = dict[str, Any]


class World(NamedTuple):
    """Environments side by side, and the policy's memory of each."""

    cue: Array
    steps_left: Array
    first: Array  # whether this step begins an episode
    memory: Array


class Rollout(NamedTuple):
    observation: Array
    first: Array
    action: Array
    last: Array
    reward: Array


def initial_parameters(key: Array) -> Parameters:
    shapes = (3 * HIDDEN, CUES + 1), (3 * HIDDEN, HIDDEN), (HIDDEN, CUES)
    keys = jax.random.split(key, len(shapes))
    ih, hh, head = (jax.random.normal(key, shape) / shape[1] ** 0.5 for key, shape in zip(keys, shapes, strict=True))
    return {"gru": {"weight_ih": ih, "weight_hh": hh, "bias_ih": jnp.zeros(3 * HIDDEN)}, "head": head / 100}


def policy(parameters: Parameters, observations: Array, memory: Array, first: Array) -> tuple[Array, Array]:
    """The logits of each step, and the memory after the last."""
    y, memory = recurra.jax.rnn("gru", parameters["gru"], observations, memory, resets=first)
    return y @ parameters["head"], memory


def new_episodes(key: Array) -> Array:
    """A cue and a length for each environment."""
    return jax.random.randint(key, (2, ENVIRONMENTS), jnp.array([[0], [2]]), jnp.array([[CUES], [8]]))


def play(parameters: Parameters, world: World, key: Array) -> tuple[World, Rollout]:
    def step(world: World, keys: Array) -> tuple[World, Rollout]:
        last = world.steps_left == 1
        observation = jnp.concatenate([jax.nn.one_hot(world.cue, CUES) * world.first[:, None], last[:, None]], 1)
        logits, memory = policy(parameters, observation[None], world.memory, world.first[None])
        action = jax.random.categorical(keys[0], logits[0])
        cue, steps_left = jnp.where(last, new_episodes(keys[1]), jnp.stack([world.cue, world.steps_left - 1]))
        reward = last & (action == world.cue)
        return World(cue, steps_left, last, memory), Rollout(observation, world.first, action, last, reward)

    world, rollout = jax.lax.scan(step, world, jax.random.split(key, (STEPS, 2)))
    return world, rollout


def update(parameters: Parameters, moments: Any, world: World, key: Array) -> tuple[Parameters, Any, World, Array]:
    """Play one rollout and learn from it. The last result is the share of its episodes that were won."""
    next_world, rollout = play(parameters, world, key)
    won = rollout.reward.sum() / rollout.last.sum()
    advantage = rollout.last * (rollout.reward - won)  # only an episode's last action matters

    def loss(parameters: Parameters) -> Array:
        logits, _ = policy(parameters, rollout.observation, world.memory, rollout.first)
        return (advantage * optax.softmax_cross_entropy_with_integer_labels(logits, rollout.action)).mean()

    changes, moments = OPTIMIZER.update(jax.grad(loss)(parameters), moments)
    return optax.apply_updates(parameters, changes), moments, next_world, won


def main() -> float:
    """Return the share of the last rollout's episodes that were won."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100)
    first_key, second_key, *keys = jax.random.split(jax.random.key(0), 2 + parser.parse_args().updates)

    parameters, (cue, steps_left) = jax.jit(initial_parameters)(first_key), new_episodes(second_key)
    world = World(cue, steps_left, jnp.ones(ENVIRONMENTS, bool), jnp.zeros((ENVIRONMENTS, HIDDEN)))
    moments, compiled, won = OPTIMIZER.init(parameters), jax.jit(update), 0.0
    for number, key in enumerate(keys, 1):
        parameters, moments, world, won = compiled(parameters, moments, world, key)
        if number % 10 == 0:
            print(f"update {number}: {won:.0%} of episodes won; guessing wins {1 / CUES:.0%}")
    return float(won)


if __name__ == "__main__":
    main()

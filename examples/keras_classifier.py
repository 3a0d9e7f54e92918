"""A Keras classifier that never names Recurra.

    KERAS_BACKEND=jax recurra run --report examples/keras_classifier.py

It learns whether a snippet of Python's built-in help is written forward or backward. Both have the same characters, so
only their order tells. Snippets differ in length, and the embedding masks their padding.
"""

import argparse
from pydoc_data.topics import topics

import keras
import numpy as np
from numpy.typing import NDArray

SHORTEST, LONGEST, BATCH = 12, 40, 64


def snippets(text: bytes, count: int, random: np.random.Generator) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Characters, padded with zeros, and whether they are backward."""
    characters, backward = np.zeros((count, LONGEST), np.int32), random.integers(2, size=count)
    for row, flipped in zip(characters, backward, strict=True):
        start, length = random.integers(len(text) - LONGEST), random.integers(SHORTEST, LONGEST + 1)
        row[:length] = list(text[start : start + length])[:: -1 if flipped else 1]
    return characters, backward


def main() -> float:
    """Return the accuracy on text that training has not seen."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=500)
    batches = parser.parse_args().batches

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    # Some topics repeat others.
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    text = " ".join(" ".join(paragraphs).split()).encode("ascii", "ignore")
    split = len(text) * 9 // 10

    model = keras.Sequential(
        [
            keras.Input((LONGEST,), dtype="int32"),
            keras.layers.Embedding(128, 32, mask_zero=True),
            keras.layers.Bidirectional(keras.layers.LSTM(64)),
            keras.layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(1e-2), "binary_crossentropy", metrics=["accuracy"])
    model.fit(*snippets(text[:split], batches * BATCH, random), batch_size=BATCH, verbose=2)
    _, accuracy = model.evaluate(*snippets(text[split:], 16 * BATCH, random), batch_size=BATCH, verbose=0)
    print(f"accuracy on unseen text: {accuracy:.1%}")
    return float(accuracy)


if __name__ == "__main__":
    main()

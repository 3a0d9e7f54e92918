"""The text to learn from, as numbers."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from recurra._terminal import CommandError

LEAST_CHARACTERS = 300  # more than the longest training sequence
MOST_CHARACTERS = 2_000_000
MOST_SYMBOLS = 1000


@dataclass(frozen=True)
class Corpus:
    """Symbol `i` is `alphabet[i]`; one more symbol stands for all the rarer characters."""

    name: str
    alphabet: str
    symbols: list[int]
    cut_short: bool


def load_corpus(path: Path | None) -> Corpus:
    """The start of a file, or by default the help texts that come with Python."""
    if path is None:
        name, text = "Python's built-in help", _python_help()
    else:
        name, text = str(path), _read(path)
    kept = text[:MOST_CHARACTERS]
    alphabet = "".join(character for character, _ in Counter(kept).most_common(MOST_SYMBOLS))
    numbers = {character: number for number, character in enumerate(alphabet)}
    symbols = [numbers.get(character, len(alphabet)) for character in kept]
    return Corpus(name, alphabet, symbols, cut_short=len(text) > len(kept))


def _python_help() -> str:
    """Without its indentation and its tables' rules, which a small model would repeat for ever."""
    from pydoc_data.topics import topics

    return " ".join(re.sub(r"[-=+*~]{4,}|\|", " ", " ".join(topics.values())).split())


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise CommandError(
            f"{path} is not UTF-8 text (it has the byte {byte:#04x}); if it is text, save it as UTF-8"
        ) from error
    if "\0" in text:
        raise CommandError(f"{path} has NUL bytes, so it is binary or UTF-16; the demo needs UTF-8 text")
    if not text.strip():
        raise CommandError(f"{path} is empty; the demo needs at least {LEAST_CHARACTERS} characters of text")
    if len(text) < LEAST_CHARACTERS:
        raise CommandError(f"{path} is too short, at {len(text)} characters; the demo needs {LEAST_CHARACTERS}")
    return text

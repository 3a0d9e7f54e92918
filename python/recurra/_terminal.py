"""What the commands share: their way of printing, and of refusing."""

import io
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


class CommandError(Exception):
    """A mistake that the user can mend. The message names it, and no traceback follows."""


def make_console() -> "Console":
    """A console that takes strings literally and leaves long lines whole."""
    from rich.console import Console  # not at the top: `recurra run` would wait for it twice

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has every character
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal cannot obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)

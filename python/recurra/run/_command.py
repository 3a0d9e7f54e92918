"""Becomes a Python whose start-up, like that of the processes it starts, arranges for `recurra.install()`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from recurra._terminal import CommandError

_STARTUP = str(Path(__file__).resolve().with_name("startup"))


def run(words: Sequence[str]) -> NoReturn:
    """`words` are what Python would be given: a script or `-m module`, and its arguments."""
    if words[0].startswith("-") and words[0] != "-m":
        raise CommandError(f"{words[0]} is not a script; use `recurra run SCRIPT ...` or `recurra run -m MODULE ...`")
    if os.pathsep in _STARTUP:
        raise CommandError(f"PYTHONPATH cannot name {_STARTUP}; install Recurra in a folder with no {os.pathsep!r}")
    path = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
    os.execve(sys.executable, [sys.executable, *words], os.environ | {"PYTHONPATH": path})

"""Becomes the program. Each Python that starts from then on arranges for `recurra.install()`."""

import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from recurra._terminal import CommandError

_STARTUP = str(Path(__file__).resolve().with_name("startup"))


def _command_line(words: Sequence[str]) -> tuple[str, list[str]]:
    """The executable, and its arguments."""
    name = words[0]
    if name.startswith("-") and name != "-m":
        raise CommandError(f"{name} is not a script; use `recurra run SCRIPT ...` or `recurra run -m MODULE ...`")
    # A folder is a program only if it has a __main__.py: one called `python` must not hide the command.
    if name == "-m" or os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py")):
        if not _is_native(name):
            return sys.executable, [sys.executable, *words]
        return name, list(words)
    if command := shutil.which(name):
        return command, list(words)
    if os.sep in name or name.endswith(".py"):
        return sys.executable, [sys.executable, *words]  # which reads a pipe, or says what is missing
    raise CommandError(f"there is no file '{name}' here, and no such command on the PATH")


def _is_native(name: str) -> bool:
    """As `.venv/bin/python` is, which Python could not run."""
    if not (os.path.isfile(name) and os.access(name, os.R_OK | os.X_OK)):
        return False
    with open(name, "rb") as file:
        return file.read(4) == b"\x7fELF"


def run(words: Sequence[str], report: bool) -> NoReturn:
    """`words` are a script, `-m module` or a command, and its arguments."""
    executable, arguments = _command_line(words)
    if os.pathsep in _STARTUP:
        raise CommandError(f"PYTHONPATH cannot name {_STARTUP}; install Recurra in a folder with no {os.pathsep!r}")
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))}
    if report:
        variables["RECURRA_RUN_REPORT"] = str(os.getpid())
    # Python ignores these, and a command that is no Python would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execve(executable, arguments, os.environ | variables)
    except OSError as error:
        raise CommandError(f"cannot run {executable}: {error.strerror}") from None

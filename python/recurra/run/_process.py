"""What `recurra run` does in a process that has imported a framework: it installs, and has its say at exit."""

import atexit
import functools
import multiprocessing.util
import os
import sys
import time

from recurra._imports import ADAPTERS
from recurra._install import adapt
from recurra._listen import listen, stop_listening
from recurra._report import Report, Run


class _AtExit(Report):
    def __init__(self) -> None:
        super().__init__(time.perf_counter())
        self._asker = os.environ.get("RECURRA_RUN_REPORT")  # the first process, if a report is wanted
        self._process, self._spoken = os.getpid(), False

    def _note_run(self, run: Run) -> None:
        super()._note_run(run)
        if self._asker is None:  # there will be no warning, so the program need pay for nothing more
            stop_listening(self)

    def speak(self) -> None:
        if self._spoken or self._process != os.getpid():
            return
        self._spoken = True
        if self._left and not self._ran:
            heading = "warning: none of this process's recurrent layers and cells reached Recurra"
        elif self._asker is not None and (self._ran or self._asker == str(self._process)):
            heading = f"the report of process {self._process}"
        else:
            return
        sys.stderr.write(f"\nrecurra run: {heading}\n{self}\n")  # at once, as several ranks may share the stream


def _listen() -> _AtExit:
    found = _AtExit()
    listen(found)
    atexit.register(found.speak)
    # A forked worker starts with its parent's counts, and ends without atexit.
    multiprocessing.util.register_after_fork(found, _listen_in_worker)
    return found


def _listen_in_worker(parent: _AtExit) -> None:
    if parent._process != os.getpid():
        stop_listening(parent)
        parent = _listen()
    multiprocessing.util.Finalize(None, parent.speak, exitpriority=0)


_listen_once = functools.cache(_listen)


def begin(framework: str) -> None:
    """Only for this one: another may be half imported, as Keras is when it imports its back end."""
    if framework in ADAPTERS:
        adapt(framework)
    _listen_once()

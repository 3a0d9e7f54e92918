"""`recurra.report`. It imports no framework, and watches PyTorch's modules once the program has imported that."""

import contextlib
import importlib
import sys
import threading
import time
from collections.abc import Iterator

from recurra._imports import after_import
from recurra._report import Report, listening

_WATCH = "recurra.nn._watch"
_lock = threading.RLock()


def _watch_pytorch() -> None:
    if listening:
        watch = importlib.import_module(_WATCH)
        with _lock:
            if listening:
                watch.start()


def listen(found: Report) -> None:
    with _lock:
        listening.append(found)
    after_import("torch", _watch_pytorch)


def stop_listening(found: Report) -> None:
    with _lock:
        if found in listening:
            listening.remove(found)
        if not listening and _WATCH in sys.modules:
            importlib.import_module(_WATCH).stop()


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Note the recurrent layers and cells that any thread calls within the block.

    The result prints as a table of what ran on Recurra, and of what was left to the framework and why.
    """
    found = Report(time.perf_counter())
    listen(found)
    try:
        yield found
    finally:
        stop_listening(found)

"""Why a cell runs as the loop."""

import functools
import sys
from types import FrameType


@functools.lru_cache(maxsize=1024)
def is_library(module_name: str | None) -> bool:
    """A user's module may have the name of one of Python's."""
    top = str(module_name).partition(".")[0]
    if top not in sys.stdlib_module_names:
        return top in ("torch", "numpy", "recurra")
    return (getattr(sys.modules.get(top), "__file__", None) or sys.base_prefix).startswith(sys.base_prefix)


class Unfit(BaseException):
    """It is no Exception, so that a handler in the user's step cannot swallow it."""

    def __init__(self, why: str) -> None:
        super().__init__(why + _users_line())


def _users_line() -> str:
    """The innermost line of the step that is being traced, if there is one."""
    frame: FrameType | None = sys._getframe()
    line = ""
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == "recurra.scanning._trace" and frame.f_code.co_name == "trace":
            return line
        if not line and not is_library(module):
            line = f", at {frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""

"""The CPU's name, for commands that may run without PyTorch."""

import platform
import re
from pathlib import Path


def processor_name() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else f"{platform.machine()} CPU"

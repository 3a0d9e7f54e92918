"""The native code's includes go down the list of rooms in docs/architecture.md, and never back up."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BASE = ("core/", "math/")
BACK_END = ("backends/backend.hpp", *BASE)

# What each room may include of the project. A file belongs to the first room whose path it starts with.
ROOMS = {
    "python/bindings/": (
        "backends/gpu/bare_exchange.hpp",
        "backends/gpu/disk_cache.hpp",
        "backends/gpu/runtime.hpp",
        "bindings.hpp",
        "stack/plan.hpp",
        "stack/model.hpp",
        "backends/cpu/cpu.hpp",
        "core/",
    ),
    "include/": ("recurra/",),
    "src/api/": ("api/", "recurra/recurra.h", "stack/plan.hpp", "stack/model.hpp", "core/"),
    "src/stack/": ("stack/", "backends/cpu/cpu.hpp", "backends/gpu/gpu.hpp", *BACK_END),
    "src/backends/cpu/": ("backends/cpu/", *BACK_END),
    "src/backends/gpu/kernels/": ("backends/gpu/kernels/", "device.cuh", "math/"),
    "src/backends/gpu/cuda/device.cuh": (),
    "src/backends/gpu/cuda/": ("backends/gpu/cuda/", "backends/gpu/runtime.hpp", "core/"),
    "src/backends/gpu/": ("backends/gpu/", *BACK_END),
    "src/backends/backend.hpp": BASE,
    "src/core/": BASE,
    "src/math/": (),
}
VENDOR = "backends/gpu/cuda/"
DEVICE_CODE = ("src/math/", "src/backends/gpu/kernels/", "src/backends/gpu/cuda/device.cuh")
# The wheel builds with neither PyTorch nor a GPU toolkit.
FOREIGN = re.compile(r"torch|ATen|c10|cuda|cublas|cudnn|nvrtc|hip")


def violations(path, source):
    room = next((room for room in ROOMS if path.startswith(room)), None)
    if room is None:
        return [f"{path} is in no room"]

    def allowed(bracket, header):
        if bracket == "<":
            return not path.startswith(DEVICE_CODE) and not FOREIGN.match(header)
        if header.startswith(VENDOR) and not path.startswith(f"src/{VENDOR}"):
            return False
        return header.startswith(ROOMS[room]) and ".." not in header

    includes = re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', source, re.MULTILINE)
    return [f"{path} includes {header}" for bracket, header in includes if not allowed(bracket, header)]


def test_includes_only_go_down():
    files = [
        file
        for folder in ("include", "src", "python/bindings")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in {".h", ".hpp", ".cpp", ".cuh"}
    ]
    assert len(files) > len(ROOMS)
    assert [each for file in files for each in violations(str(file.relative_to(ROOT)), file.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/core/batch.cpp", '#include "stack/plan.hpp"'),
        ("src/core/batch.cpp", '#include "core/../stack/plan.hpp"'),
        ("src/backends/cpu/cpu.cpp", '#include "backends/gpu/gpu.hpp"'),
        ("src/backends/gpu/gpu.cpp", '#include "backends/gpu/cuda/runtime.hpp"'),
        ("src/backends/gpu/cuda/runtime.cpp", "#include <cuda.h>"),
        ("src/backends/gpu/kernels/unit.cuh", "#include <cstdint>"),
        ("src/attic/old.cpp", ""),
    ],
)
def test_a_stray_include_is_noticed(path, line):
    assert len(violations(path, line)) == 1

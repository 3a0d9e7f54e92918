"""The native code's includes go down the list of rooms in docs/architecture.md, and never back up."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BASE = ("core/", "math/")
BACK_END = ("backends/backend.hpp", "cell/", *BASE)
GPU = "backends/gpu/"
RUNTIME = f"{GPU}vendor/runtime.hpp"
VENDOR_PARTS = (RUNTIME, f"{GPU}vendor/gemm_split.hpp", f"{GPU}jit/text_compiler.hpp", "backends/common/", "core/")
GPU_SUPPORT = (f"{GPU}support/", f"{GPU}jit/", RUNTIME, "device.cuh", *BASE)
FAMILIES = [folder.name for folder in (ROOT / "src" / GPU / "recurrence").iterdir() if folder.is_dir()]
# What the families share lies beside their folders.
RECURRENCE = (
    *(f"{GPU}recurrence/{file.name}" for file in (ROOT / "src" / GPU / "recurrence").glob("*.*")),
    *GPU_SUPPORT,
)

# What each room may include of the project. A file belongs to the first room whose path it starts with.
ROOMS = {
    "python/bindings/": (
        f"{GPU}probes/bare_exchange.hpp",
        f"{GPU}jit/disk_cache.hpp",
        f"{GPU}planner.hpp",
        f"{GPU}constants.inc",
        RUNTIME,
        f"{GPU}vendor/select.hpp",
        "backends/cudnn/cudnn.hpp",
        "bindings.hpp",
        "stack/plan.hpp",
        "stack/model.hpp",
        "stack/plan_cache.hpp",
        "xla_ffi.hpp",
        "xla_frame.hpp",
        f"{GPU}scan/scan.hpp",
        "backends/cpu/cpu.hpp",
        "backends/cpu/scan.hpp",
        "cell/",
        "core/",
    ),
    "include/": ("recurra/",),
    "src/api/": ("api/", "recurra/recurra.h", "stack/plan.hpp", "stack/model.hpp", "cell/", "core/"),
    "src/stack/": ("stack/", "backends/cpu/cpu.hpp", "backends/gpu/gpu.hpp", "backends/cudnn/cudnn.hpp", *BACK_END),
    "src/backends/cpu/": ("backends/cpu/", *BACK_END),
    f"src/{GPU}vendor/cuda/device.cuh": (),
    f"src/{GPU}vendor/hip/device.cuh": (),
    f"src/{GPU}vendor/cuda/": (f"{GPU}vendor/cuda/", *VENDOR_PARTS),
    f"src/{GPU}vendor/hip/": (f"{GPU}vendor/hip/", *VENDOR_PARTS),
    f"src/{GPU}vendor/": (f"{GPU}vendor/", "backends/common/", "core/"),
    f"src/{GPU}jit/": (f"{GPU}jit/", RUNTIME, "backends/common/", "core/"),
    f"src/{GPU}support/": GPU_SUPPORT,
    **{f"src/{GPU}recurrence/{family}/": (f"{GPU}recurrence/{family}/", *RECURRENCE) for family in FAMILIES},
    f"src/{GPU}recurrence/": (f"{GPU}hardware.hpp", *RECURRENCE),
    f"src/{GPU}scan/": (f"{GPU}scan/", f"{GPU}hardware.hpp", f"{GPU}recurrence/family.hpp", "cell/", *GPU_SUPPORT),
    f"src/{GPU}layer/": (f"{GPU}layer/", f"{GPU}recurrence/family.hpp", *GPU_SUPPORT, *BACK_END),
    f"src/{GPU}probes/": (f"{GPU}probes/", f"{GPU}recurrence/", *GPU_SUPPORT),
    "src/backends/gpu/": ("backends/gpu/", "backends/common/", *BACK_END),
    "src/backends/cudnn/": ("backends/cudnn/", "backends/common/", *BACK_END),
    "src/backends/common/": ("backends/common/", "core/"),
    "src/backends/backend.hpp": BASE,
    "src/cell/": ("cell/", *BASE),
    "src/core/": BASE,
    "src/math/": ("math/",),
}
VENDORS = (f"{GPU}vendor/cuda/", f"{GPU}vendor/hip/")
VENDORS_FOLDERS = tuple(f"src/{vendor}" for vendor in VENDORS)
DEVICE_CODE = re.compile(r"src/math/.*|.*\.cuh|src/backends/gpu/.*/(arguments|int_math|tiling)\.hpp")
# The wheel builds with neither PyTorch nor a GPU toolkit.
FOREIGN = re.compile(r"torch|ATen|c10|cuda|cublas|cudnn|nvrtc|hip|rocblas")


def violations(path, source):
    room = next((room for room in ROOMS if path.startswith(room)), None)
    if room is None:
        return [f"{path} is in no room"]

    def allowed(bracket, header):
        if bracket == "<":
            return not DEVICE_CODE.fullmatch(path) and not FOREIGN.match(header)
        if header.startswith(VENDORS) and not path.startswith((*VENDORS_FOLDERS, f"src/{GPU}vendor/select.cpp")):
            return False
        return header.startswith(ROOMS[room]) and ".." not in header

    includes = re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', source, re.MULTILINE)
    return [f"{path} includes {header}" for bracket, header in includes if not allowed(bracket, header)]


def native_sources():
    return {
        str(file.relative_to(ROOT)): file.read_text("utf-8")
        for folder in ("include", "src", "python/bindings")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in {".h", ".hpp", ".cpp", ".cuh"}
    }


def test_includes_only_go_down():
    sources = native_sources()
    assert len(sources) > len(ROOMS)
    assert [each for path, source in sources.items() for each in violations(path, source)] == []


def test_a_vendor_s_conditions_and_instructions_stay_in_its_folder():
    condition = r"^\s*#\s*(?:el)?if.*(?:CUDA|CUDNN|NVCC|NVRTC|NVIDIA|HIP|ROCM|AMD|gfx)"
    instruction = r"\basm\b|__builtin_amdgcn|__hip_|__shfl|__sync|threadIdx|warpSize"
    sources = {path: text for path, text in native_sources().items() if not path.startswith("src/backends/cpu/")}
    found = {path for path, text in sources.items() if re.search(f"{condition}|{instruction}", text, re.MULTILINE)}
    assert found == {f"{folder}device.cuh" for folder in VENDORS_FOLDERS}
    assert not [
        path
        for path, text in native_sources().items()
        if re.search(condition, text, re.MULTILINE) and path not in found
    ]
    assert "asm" not in sources["src/backends/gpu/vendor/hip/device.cuh"]


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/core/batch.cpp", '#include "stack/plan.hpp"'),
        ("src/cell/derive.cpp", '#include "backends/cpu/scan.hpp"'),
        ("src/core/batch.cpp", '#include "core/../stack/plan.hpp"'),
        ("src/backends/cpu/cpu.cpp", '#include "backends/gpu/gpu.hpp"'),
        ("src/backends/gpu/gpu.cpp", '#include "backends/gpu/vendor/cuda/runtime.hpp"'),
        ("src/backends/gpu/vendor/cuda/runtime.cpp", "#include <cuda.h>"),
        ("src/backends/gpu/recurrence/unit.cuh", "#include <cstdint>"),
        ("src/backends/gpu/vendor/hip/runtime.cpp", '#include "backends/gpu/vendor/cuda/loader.hpp"'),
        ("src/backends/cudnn/stage.cpp", '#include "backends/gpu/vendor/runtime.hpp"'),
        ("src/backends/gpu/recurrence/portable/kernel.cuh", '#include "backends/gpu/recurrence/mma/warps.cuh"'),
        ("src/backends/gpu/layer/forward_pass.cpp", '#include "backends/gpu/recurrence/mma/family.hpp"'),
        ("src/backends/gpu/recurrence/stepwise/launch.cpp", '#include "backends/gpu/layer/layer_pass.hpp"'),
        ("src/attic/old.cpp", ""),
    ],
)
def test_a_stray_include_is_noticed(path, line):
    assert len(violations(path, line)) == 1

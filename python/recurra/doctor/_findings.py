"""What this machine has. Each function yields findings, and raises nothing for what is merely missing."""

import importlib.metadata
import importlib.util
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from recurra import _core, _versions
from recurra._processor import processor_name

_OLDEST_TORCH = "2.10"  # PyTorch compares its version as one, not as text
_LIBRARIES = {
    "NVIDIA": [("driver", "libcuda"), ("NVRTC", "libnvrtc"), ("cuBLASLt", "libcublasLt")],
    "AMD": [("HIP", "libamdhip64"), ("hipRTC", "libhiprtc"), ("rocBLAS", "librocblas")],
}
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_PCI_VENDORS = ("0x10de", "0x1002")  # NVIDIA and AMD
_PCI_CLASSES = ("0x03", "0x12")  # display controllers and accelerators
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_UNTRIED = (
    "Recurra's HIP back end has not run on AMD hardware. Before you trust it, run `make test` in a checkout, "
    "as docs/amd.md describes, and please report the outcome"
)


class Finding(NamedTuple):
    topic: str
    text: str
    cure: str | None = None  # only for a fault


def _mapped(*stems: str) -> list[str]:
    """The files of these libraries that the process has loaded."""
    maps = Path("/proc/self/maps").read_text(errors="replace")
    return sorted(set(re.findall(rf" (/.*/(?:{'|'.join(stems)})(?:-[0-9a-f]+)?\.so[.0-9]*)$", maps, re.MULTILINE)))


def _located(topic: str, stem: str) -> Finding:
    return Finding(topic, ", ".join(_mapped(stem)))


def pytorch() -> Iterator[Finding]:
    if importlib.util.find_spec("torch") is None:
        yield Finding("PyTorch", "not installed; recurra.nn, demo and bench need it: pip install torch")
        return
    try:
        import torch
    except (ImportError, OSError) as error:
        yield Finding("PyTorch", f"cannot be imported: {error}", "reinstall it: pip install --force-reinstall torch")
        return
    cuda, hip = torch.version.cuda, torch.version.hip
    build = f"CUDA {cuda}" if cuda else f"ROCm {hip}" if hip else "CPUs only"
    cure = None if torch.__version__ >= _OLDEST_TORCH else "Recurra needs 2.10 or later: pip install --upgrade torch"
    yield Finding("PyTorch", f"{torch.__version__}, built for {build}", cure)


def frameworks() -> Iterator[Finding]:
    """A version that Recurra leaves alone is no fault: the user may have no use for it."""
    for package, name, extra in (("jax", "JAX", "jax"), ("flax", "Flax", "jax"), ("keras", "Keras", "keras")):
        version = _versions.installed(package)
        if version is None:
            yield Finding(name, f"not installed; it comes with recurra[{extra}]")
        elif why := _versions.mismatch(package, version):
            yield Finding(name, f"{version}, which install() leaves alone: {why}")
        else:
            yield Finding(name, version)


def cpu() -> Iterator[Finding]:
    cores, sets = len(os.sched_getaffinity(0)), _core.backend_names(_core.DeviceKind.cpu)[1:]
    yield Finding("CPU", f"{processor_name()}, {cores} core{'s' * (cores != 1)}; kernels for {', '.join(sets)}")
    runtimes = _mapped("libgomp", "libomp", "libiomp5")
    rivals, cure = runtimes, "these will fight over the cores: remove one from LD_PRELOAD"
    if (torch := sys.modules.get("torch")) and torch.version.hip:
        # PyTorch's GPU library for ROCm 10 loads LLVM's runtime, beside the one that its CPU operators use.
        rivals = [file for file in runtimes if not Path(file).name.startswith("libomp")]
    else:
        cure += ", or use PyTorch's wheels from PyPI"
    yield Finding("OpenMP", ", ".join(runtimes) or "none, and none is needed", cure if len(rivals) > 1 else None)


def _has_card() -> bool:
    """Whether or not it has a driver. Some sandboxes, and WSL, show a device file and no PCI bus."""
    for device in _PCI_DEVICES.glob("*"):
        vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
        if vendor in _PCI_VENDORS and kind.startswith(_PCI_CLASSES):
            return True
    return any(map(os.path.exists, _DEVICE_FILES))


def gpu() -> Iterator[Finding]:
    """Of the first GPU. Having none is no fault."""
    try:
        name, architecture, multiprocessors, vendor = _core.describe_gpu(0)
    except RuntimeError as error:
        if isinstance(error, _core.ArgumentError):
            yield Finding("GPU", "none", str(error))
        else:
            yield Finding("GPU", f"none: {error if _has_card() else 'this machine has no NVIDIA or AMD card'}")
        return
    yield Finding("GPU", f"{name}, {architecture}, {multiprocessors} multiprocessors")
    driver, *others = _LIBRARIES[vendor]
    yield _located(*driver)
    if vendor == "AMD":
        yield Finding("untried", _UNTRIED)
    elif os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        yield Finding("TF32", "off whatever PyTorch's switches say, as NVIDIA_TF32_OVERRIDE=0")
    problem = _core.Problem()
    problem.input = problem.hidden = problem.layers = problem.batch = 1
    problem.steps = problem.rows = 2  # one step would need no BLAS
    problem.device_kind = _core.DeviceKind.gpu
    try:
        _core.Plan(problem)  # which opens the libraries
    except (RuntimeError, MemoryError) as error:
        yield Finding("kernels", "cannot be prepared", str(error))
        return
    yield from (_located(*library) for library in others)


def cache() -> Iterator[Finding]:
    folder = _core.cache_directory()
    cure = "GPU kernels will be compiled anew in each process: set RECURRA_CACHE_DIR to a folder that you can write"
    if folder == Path():
        yield Finding("cache", "none, as HOME is not set", cure)
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        sizes = [file.stat().st_size for file in folder.glob("*.bin")]
    except OSError as error:
        yield Finding("cache", f"{folder}: {error.strerror}", cure)
        return
    yield Finding("cache", f"{folder}, {len(sizes)} GPU kernel{'s' * (len(sizes) != 1)} in {sum(sizes) / 1e6:.1f} MB")


def python() -> Iterator[Finding]:
    try:
        version = importlib.metadata.version("recurra")
    except importlib.metadata.PackageNotFoundError:
        version = "not installed, but built"
    yield Finding("Recurra", f"{version} in {Path(_core.__file__).parent}")
    yield Finding("Python", f"{platform.python_version()} on {platform.machine()}")

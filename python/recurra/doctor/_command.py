"""Reports what was found, then the checks, with a cure under each fault."""

import functools
import sys
from collections.abc import Callable, Iterator

from rich.text import Text

from recurra import _versions
from recurra._terminal import make_console, printable
from recurra.doctor import _checks, _findings
from recurra.doctor._findings import Finding

_REPORT = "this is a fault in Recurra or in its build: please report it, with all of this output"


def run() -> int:
    """Return 1 if anything needs a cure."""
    console, faults = make_console(), 0
    for finding in _examine():
        console.print(Text.assemble((f"{finding.topic:<10}", "dim"), printable(finding.text)))
        if finding.cure is not None:
            faults += 1
            console.print(f"{'':<10}problem: {printable(finding.cure)}", style="bold red")
    console.print(f"\n{faults} problem{'s' * (faults != 1)} found." if faults else "\nNo problems found.", style="bold")
    return int(faults > 0)


def _examine() -> Iterator[Finding]:
    yield from _findings.python()
    pytorch = list(_findings.pytorch())
    yield from pytorch
    yield from _findings.frameworks()
    yield from _findings.cpu()
    gpu = list(_findings.gpu())
    yield from gpu
    yield from _findings.cache()

    if (jax := _versions.installed("jax")) and not _versions.mismatch("jax", jax):
        yield _check("an LSTM and its gradients under JAX", _checks.with_jax)
    torch = sys.modules.get("torch")
    if torch is None or _has_fault(pytorch):
        yield _check("an RNN on the CPU", _checks.without_pytorch)
        return
    yield _check("an LSTM and its gradients on the CPU", functools.partial(_checks.with_pytorch, "cpu"))
    if len(gpu) == 1 or _has_fault(gpu):
        return
    if torch.cuda.is_available():
        yield _check("an LSTM and its gradients on the GPU", functools.partial(_checks.with_pytorch, "cuda"))
    else:
        yield Finding(
            "check", "PyTorch cannot use the GPU", "install a build of PyTorch that suits the GPU and its driver"
        )


def _has_fault(findings: list[Finding]) -> bool:
    return any(finding.cure is not None for finding in findings)


def _check(subject: str, measure: Callable[[], tuple[float, float]]) -> Finding:
    try:
        error, bound = measure()
    except (RuntimeError, MemoryError, ImportError) as failure:
        return Finding("check", f"{subject}: failed", str(failure))
    cure = None if error <= bound else _REPORT
    return Finding("check", f"{subject}: error {error:.0e}, of {bound:.0e} allowed", cure)

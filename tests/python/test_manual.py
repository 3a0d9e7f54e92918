"""The manual's Python runs. tests/cpp/package runs its C and C++."""

import re
from pathlib import Path

import pytest
import torch
from torch.jit._script import script

import recurra

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """An empty folder but for the file that the pages assume, and a process that is put back afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.jit, "script", script, raising=False)  # which recent versions hide
    recurra.Model.from_torch(torch.nn.GRU(8, 16)).save("denoiser.safetensors")
    with torch._inductor.config.patch({"compile_threads": 1, "cpp.vec_isa_ok": False}):  # both save seconds
        yield
    recurra.uninstall()
    torch.compiler.reset()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_a_page_s_python_runs_from_top_to_bottom(reader, page):
    text, names = page.read_text(), {"__name__": "__main__"}
    for package in ("onnxscript", "onnxruntime"):
        if package in text:
            pytest.importorskip(package)
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback names the page's line
        exec(compile(above + block[1], page, "exec"), names)

"""The manual's Python runs, and its links lead somewhere. tests/cpp/package runs its C and C++."""

import re
from pathlib import Path

import pytest
import torch
from torch.jit._script import script

import recurra

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
WITHOUT_PYTORCH = ("jax", "flax", "keras")  # tests/frameworks runs these pages
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def pages(chosen):
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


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
@pages([page for page in PAGES if BLOCK.search(page.read_text()) and page.stem not in WITHOUT_PYTORCH])
def test_a_page_s_python_runs_from_top_to_bottom(reader, page):
    text, names = page.read_text(), {"__name__": "__main__"}
    for package in ("onnxscript", "onnxruntime"):
        if package in text:
            pytest.importorskip(package)
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback names the page's line
        exec(compile(above + block[1], page, "exec"), names)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pages(PAGES)
def test_a_page_s_links_lead_somewhere(page):
    def exists(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\(([^):\s]+)\)", page.read_text())
    assert [link for link in links if not exists(link)] == []

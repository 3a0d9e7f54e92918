"""The commands, the examples and the manual's pages."""

import json
import re
import runpy
import sys
from pathlib import Path

import jax
import pytest
from compare import ON_GPU, cpu_only, left, python, ran

import recurra
from recurra import _versions
from recurra.cli import main
from recurra.doctor import _findings

ROOT = Path(__file__).parents[2]
SHAPE = "cell=gru,hidden=8,steps=5,batch=2,directions=2,packed=1"

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


def test_doctor_names_the_frameworks_and_checks_jax():
    said = python("-m", "recurra", "doctor").stdout
    assert re.search(rf"JAX +{jax.__version__}\nFlax +0.*\nKeras +3", said)
    assert "under JAX: error" in said


def test_doctor_names_a_framework_that_is_missing_or_unknown(capsys, monkeypatch):
    monkeypatch.setattr(_versions, "installed", {"jax": "0.4.30"}.get)
    monkeypatch.setattr(_findings, "_mapped", lambda *_: [])  # Keras may have brought scikit-learn's OpenMP
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert "0.4.30, which install() leaves alone: Recurra knows jax 0.6 to" in said
    assert ("recurra[keras]" in said, "under JAX" in said) == (True, False)


@pytest.fixture
def bench(tmp_path):
    def run(*words):
        status = main(["bench", "--budget", "0", "--output", str(tmp_path / "out.json"), "--framework", *words])
        return status, json.loads((tmp_path / "out.json").read_text())

    return run


@pytest.mark.parametrize(("framework", "pass_"), [("flax", "infer"), ("keras", "train")])
def test_bench_checks_and_times_both_sides(bench, framework, pass_):
    status, found = bench(framework, "--shape", SHAPE, "--pass", pass_)
    (result,), (mean,) = found["results"], found["means"]
    assert (status, result["left"], mean["pass"]) == (0, [], pass_)
    assert (
        0 < result["error"] <= result["bound"] < (5e-3 if ON_GPU else 2e-5)
    )  # zero would mean that both sides are the same code
    assert mean["speedup"] == pytest.approx(result["peer_ms"] / result["ms"])


def test_bench_fails_a_row_with_wrong_results(bench, monkeypatch, capsys):
    monkeypatch.setattr("recurra._flax._scan._kind_of", lambda cell: "relu")
    status, found = bench("flax", "--shape", "cell=tanh,hidden=8,steps=5,batch=2", "--pass", "infer")
    assert (status, found["means"]) == (1, [])
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [pytest.param(["--device", "gpu"], "no GPU", marks=cpu_only), (["--precision", "float16"], "its own type")],
)
def test_bench_refuses_what_it_cannot_time(words, cause, capsys):
    assert main(["bench", "--framework", "flax", *words]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", ["jax_policy", "keras_classifier"])
def test_an_example_learns_its_task_on_the_engine(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    recurra.install()
    with recurra.report() as found:
        assert runpy.run_path(ROOT / "examples" / f"{name}.py")["main"]() > 0.85
    assert ({row[3] for row in ran(found)}, left(found)) == ({"infer", "train"}, [])


@pytest.mark.parametrize("name", ["jax", "flax", "keras"])
def test_a_page_s_python_runs_on_the_engine(name):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / f"{name}.md").read_text(), re.MULTILINE | re.DOTALL)
    with recurra.report() as found:
        exec("\n".join(blocks), {})
    assert ran(found)

import json

import pytest
from cases import on_amd

from recurra import cli
from recurra.bench import _scan


def bench(tmp_path, *words):
    return cli.main(
        ["bench", "--cells", *words, "--device", "cpu", "--budget", "0.001", "--output", str(tmp_path / "x.json")]
    )


def test_each_pass_of_a_cell_is_checked_and_timed(tmp_path, capsys):
    assert bench(tmp_path, "cfc") == 0
    results = json.loads((tmp_path / "x.json").read_text())["results"]
    assert [(each["cell"], each["pass"], each["failure"]) for each in results] == [
        ("cfc", "infer", None),
        ("cfc", "train", None),
    ]
    speedup = results[1]["ms"]["loop"] / results[1]["ms"]["recurra"]
    assert f"train: {speedup:.2f}x over the loop on 1 cells" in capsys.readouterr().out


def test_a_wrong_result_fails_and_stays_out_of_the_mean(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(_scan._WAYS, "recurra", lambda cell, xs, state: _scan.loop(cell, xs, (state[0] * 1.01,)))
    assert bench(tmp_path, "cfc", "--pass", "infer") == 1
    printed = capsys.readouterr().out
    assert "FAILED: output has error" in printed
    assert "on 0 cells" in printed


@pytest.mark.parametrize(("words", "cause"), [(["lstm"], "no cell 'lstm'"), (["--edges"], "only cells' names")])
def test_a_mistake_is_named(tmp_path, capsys, words, cause):
    assert bench(tmp_path, *words) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.gpu
def test_a_gpu_has_a_contest_for_each_precision(tmp_path):
    assert cli.main(["bench", "--cells", "augru", "--peers", "torch", "--output", str(tmp_path / "x.json")]) == 0
    results = json.loads((tmp_path / "x.json").read_text())["results"]
    assert {each["contest"] for each in results} == ({"float32"} if on_amd() else {"tf32", "float32"})

import json

import pytest

import recurra
from recurra.cli import main


@pytest.fixture
def bench(tmp_path):
    def run(*words):
        status = main(["bench", "--quantized", "--budget", "0", "--output", str(tmp_path / "x.json"), *words])
        return status, json.loads((tmp_path / "x.json").read_text()) if status != 2 else None

    return run


def test_every_precision_is_timed_and_checked_and_the_peer_joins_on_lstms(bench, capsys):
    pytest.importorskip("onnxruntime")
    shapes = "hidden=64,steps=9,batch=3,packed=1,directions=2", "cell=gru,hidden=64,steps=1,batch=2"
    status, report = bench("vad-step", *(word for shape in shapes for word in ("--shape", shape)))
    assert status == 0
    for result in report["results"]:
        errors = result["errors"]
        assert set(result["ms"]) == set(errors)
        assert 0 < errors["float32"] < errors["float16"] < errors["bfloat16"] < errors["int8"]
        assert (errors.get("onnxruntime", 0) > 1e-3) == (result["row"]["cell"] == "lstm")
    assert (report["means"][0]["over"], report["means"][0]["rows"]) == ("onnxruntime", 2)
    assert "int8 over onnxruntime" in capsys.readouterr().out


def test_wrong_numbers_fail_and_get_no_ratio(bench, capsys, monkeypatch):
    call = recurra.Model.__call__
    monkeypatch.setattr(
        recurra.Model, "__call__", lambda m, x, *a, **k: call(m, x * (1 + ("int8" in repr(m))), *a, **k)
    )
    status, report = bench("--shape", "hidden=8,steps=9,batch=2", "--peers", "torch")
    assert (status, report["means"]) == (1, [])
    assert "FAILED: int8" in capsys.readouterr().out


@pytest.mark.parametrize("words", [["--pass", "train"], ["--device", "gpu"], ["resets"], ["--backend", "fastest"]])
def test_what_a_model_cannot_run_is_refused(bench, words):
    assert bench(*words)[0] == 2

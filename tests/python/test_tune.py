"""scripts/tune.py, on times that are made from known constants."""

import runpy
from pathlib import Path

import pytest

from recurra import _core

H100 = {
    **{"capability": 90, "multiprocessors": 132, "shared_bytes": 227 << 10, "cache_bytes": 50 << 20},
    **{"memory_rate": 1700, "tensor_rate": 4096, "float_rate": 128, "registers": 1 << 16},
    **dict.fromkeys(["cooperates", "shifts_registers", "multiplies_in_groups", "posts_packets", "tf32"], True),
    "resident_clusters": [0, *(120 // size for size in range(1, 17))],
}


def test_a_fit_finds_the_constants_and_is_judged_on_other_shapes(capsys):
    tune, hardware = runpy.run_path(Path(__file__).parents[2] / "scripts" / "tune.py"), _core.Hardware()
    truth, start = {"step": 500, "gather": 1400, "wide_step": 3000}, {"step": 280, "gather": 500, "wide_step": 9000}
    for name, value in (H100 | truth).items():
        setattr(hardware, name, value)

    def times(shape):
        ranked = shape.estimates("inference", "auto", hardware)
        cheapest = dict(reversed(ranked))  # is what a request gets, where candidates share one
        return {name: cheapest[name] / 1e6 for name, _ in ranked[:30:3]}

    points = [
        {"shape": shape, "pass": "inference", "held_out": index % 2 == 1, "ms": times(shape)}
        for index, shape in enumerate(tune["random_shapes"](400, 0))
    ]
    runs = [{"hardware": H100, "kilohertz": 1e6, "points": points}]
    fitted = tune["fit"](tune["Model"](runs, held_out=False), start)
    assert fitted == pytest.approx(truth, rel=0.1)

    def worst(constants):
        tune["Model"](runs, held_out=True).judge(constants)
        return float(capsys.readouterr().out.partition("over 1.15, ")[2].split()[0])

    assert worst(fitted) < 1.02 < worst(start)

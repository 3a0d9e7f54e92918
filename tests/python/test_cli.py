import subprocess
import sys

import pytest

from recurra.cli import main


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)


def test_help_names_the_commands_without_loading_torch():
    run = python("-X", "importtime", "-m", "recurra", "--help")
    assert run.returncode == 0
    assert all(command in run.stdout for command in ("demo", "bench", "doctor", "run"))
    assert "torch" not in run.stderr


@pytest.mark.parametrize("command", ["demo", "bench"])
def test_a_missing_torch_gets_the_cure(command):
    hide_torch = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('recurra', run_name='__main__')"
    run = python("-c", hide_torch, command)
    assert run.returncode == 2
    assert run.stderr == f"recurra {command}: this needs PyTorch, which is not installed: pip install torch\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "required"),
        (["run"], "required: SCRIPT"),
        (["train"], "invalid choice"),
        (["bench", "--budget", "nan"], "not a number of seconds"),
        (["bench", "--budget", "-1"], "not a number of seconds"),
        (["bench", "--output", "chart.png"], "ends in .json"),
        (["bench", "--device", "tpu"], "invalid choice"),
    ],
)
def test_bad_arguments_are_named(words, cause, capsys):
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert stop.value.code == 2
    assert cause in capsys.readouterr().err


def test_a_file_name_cannot_drive_the_terminal(capsys):
    assert main(["demo", "\x1b[2J[bold]gone.txt"]) == 2
    assert "cannot read \\x1b[2J[bold]gone.txt: No such file" in capsys.readouterr().err

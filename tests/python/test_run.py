import os
import subprocess
import sys

import pytest

from recurra.cli import main

# It never names Recurra, and sets a variable that PyTorch reads only as it is imported.
PROGRAM = """
import importlib.util, multiprocessing, os, sys
importlib.util.find_spec("torch")
os.environ["OMP_NUM_THREADS"] = "1"
import torch
import neighbour

def report():
    y, _ = torch.nn.LSTM(3, 4)(torch.randn(5, 2, 3))
    print(y.grad_fn.name(), torch.get_num_threads(), flush=True)

if __name__ == "__main__":
    print(sys.argv[1:])
    report()
    if "--spawn" in sys.argv:
        child = multiprocessing.get_context("spawn").Process(target=report)
        child.start()
        child.join()
    sys.exit(3)
"""


def recurra_run(*words, folder, **variables):
    command = [sys.executable, "-m", "recurra", "run", *words]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "train.py").write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    (folder / "neighbour.py").touch()
    return folder


def test_a_script_and_its_children_run_on_the_engine_as_python_would_run_them(project):
    run = recurra_run("my project/train.py", "--spawn", "-h", "--", "a b", folder=project.parent)
    assert run.stdout.splitlines() == ["['--spawn', '-h', '--', 'a b']", *["_EagerBackward 1"] * 2], run.stderr
    assert run.returncode == 3


def test_a_module_that_imports_recurra_first_runs_too(project):
    (project / "first.py").write_text("import recurra.nn, train\ntrain.report()")
    run = recurra_run("-m", "first", folder=project)
    assert (run.stdout.split()[:1], run.returncode) == (["_EagerBackward"], 0), run.stderr


def test_the_user_s_own_sitecustomize_still_runs_and_torch_is_not_forced_on_a_program(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.customised = True")
    (tmp_path / "plain.py").write_text("import sys; print(customised, 'torch' in sys.modules)")
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    assert recurra_run("plain.py", folder=tmp_path, PYTHONPATH=path).stdout == "True False\n"


def test_a_missing_script_is_named(tmp_path):
    run = recurra_run("gone.py", folder=tmp_path)
    assert run.returncode == 2
    assert "gone.py': [Errno 2]" in run.stderr


def test_an_option_that_would_leave_recurra_out_is_refused(capsys):
    assert main(["run", "-I", "train.py"]) == 2
    assert "-I is not a script" in capsys.readouterr().err

import os
import re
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


@pytest.mark.parametrize("place", ["on the path", "beside the script", "nowhere"])
def test_the_name_sitecustomize_is_the_program_s_own(tmp_path, place):
    program = "try: import sitecustomize as s\nexcept ImportError: s = None\nprint(s and s.__file__)"
    (tmp_path / "plain.py").write_text(program)
    if place != "nowhere":
        (tmp_path / "sitecustomize.py").touch()
    path = os.pathsep.join([str(tmp_path)] * (place == "on the path") + [os.environ.get("PYTHONPATH", "")])
    alone = subprocess.check_output([sys.executable, "plain.py"], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    run = recurra_run("plain.py", folder=tmp_path, PYTHONPATH=path)
    assert (run.stdout, run.stderr) == (alone.decode(), "")


def test_a_name_that_is_no_file_is_a_command_and_dynamo_waits_until_it_is_needed(tmp_path):
    program = """if True:
        import sys, torch
        layer, x = torch.nn.GRU(3, 4), torch.randn(5, 2, 3)
        y, _ = layer(x)
        print(y.grad_fn.name(), "torch._dynamo" in sys.modules, "rich" in sys.modules)
        print("__call__" in vars(torch.nn.RNNBase))
        print(torch.compile(layer, backend="eager", fullgraph=True)(x)[0].shape[-1])
    """
    folder, name = os.path.split(sys.executable)
    (tmp_path / name).mkdir()
    run = recurra_run(name, "-c", program, folder=tmp_path, PATH=folder)
    assert (run.stdout.split(), run.stderr) == (["_EagerBackward", "False", "False", "False", "4"], "")


def test_a_file_runs_under_python_unless_it_is_a_native_program(tmp_path):
    (tmp_path / "true").write_text("raise SystemExit(5)")
    assert recurra_run("true", folder=tmp_path).returncode == 5
    assert recurra_run(sys.executable, "true", folder=tmp_path).returncode == 5
    run = recurra_run("--report", "sh", "-c", 'yes | head -n 1; echo "$1"', "sh", "--report", folder=tmp_path)
    assert (run.stdout, run.stderr) == ("y\n--report\n", "")


def test_each_rank_of_torchrun_prints_its_report(tmp_path):
    (tmp_path / "rank.py").write_text("import torch\ntorch.nn.LSTM(3, 4)(torch.randn(5, 2, 3))")
    path = os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))
    ranks = "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    run = recurra_run("--report", "torchrun", *ranks, "rank.py", folder=tmp_path, PATH=path)
    assert (run.returncode, run.stderr.count("\nLSTM(3, 4) ")) == (0, 2), run.stderr


WORKERS = """
import multiprocessing, sys, torch

class TinyGRU(torch.nn.Linear):
    pass

x = torch.randn(5, 2, 3)
jobs = {
    "built": lambda: torch.nn.LSTM(3, 4),
    "own": lambda: TinyGRU(3, 4)(x),
    "complex": lambda: torch.nn.GRU(3, 4, dtype=torch.complex64)(x.cfloat()),
    "both": lambda: (TinyGRU(3, 4)(x), torch.nn.GRUCell(3, 4)(x[0])),
}
for name, job in jobs.items():
    print(name, file=sys.stderr, flush=True)
    worker = multiprocessing.get_context("fork").Process(target=job)
    worker.start()
    worker.join()
print("first", file=sys.stderr, flush=True)
jobs["own"]()
"""


@pytest.mark.parametrize("flags", [[], ["--report"]])
def test_a_process_is_warned_if_none_of_its_recurrent_work_reached_recurra(tmp_path, flags):
    (tmp_path / "workers.py").write_text(WORKERS)
    run = recurra_run(*flags, "workers.py", folder=tmp_path, PYTHONWARNINGS="ignore")
    _, *parts = re.split(r"^(built|own|complex|both|first)\n", run.stderr, flags=re.MULTILINE)
    said = dict(zip(parts[::2], parts[1::2], strict=True))
    assert (run.returncode, run.stdout, said["built"]) == (0, "", "")
    for name, why in (("own", "its own code"), ("complex", "complex64"), ("first", "its own code")):
        assert said[name].count("warning: none of this process's recurrent layers and cells reached Recurra") == 1
        assert why in said[name]
    assert "warning" not in said["both"]
    assert ["GRUCell(3, 4)" in said["both"], "TinyGRU" in said["both"]] == [bool(flags)] * 2


def test_a_report_of_a_program_without_pytorch_says_so(tmp_path):
    (tmp_path / "plain.py").touch()
    assert "never imported PyTorch" in recurra_run("--report", "plain.py", folder=tmp_path).stderr


def test_a_missing_command_is_named(capsys):
    assert main(["run", "tochrun", "train.py"]) == 2
    assert "no file 'tochrun' here, and no such command on the PATH" in capsys.readouterr().err


def test_a_missing_script_is_named(tmp_path):
    run = recurra_run("gone.py", folder=tmp_path)
    assert run.returncode == 2
    assert "gone.py': [Errno 2]" in run.stderr


def test_an_option_that_would_leave_recurra_out_is_refused(capsys):
    assert main(["run", "-I", "train.py"]) == 2
    assert "-I is not a script" in capsys.readouterr().err

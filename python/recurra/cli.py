"""The `recurra` command. PyTorch loads only once the arguments are known to be good."""

import argparse
import contextlib
import importlib.util
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from recurra._terminal import CommandError, printable

if TYPE_CHECKING:
    from recurra.bench._command import Options

__all__ = ["main"]

_MISTAKE = 2  # as in argparse
_INTERRUPTED = 130  # as in a shell
_READER_LEFT = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    ours, program = _split_off_program(words)
    arguments = _parser().parse_args(ours)
    try:
        match arguments.command:
            case "demo":
                return _demo(arguments)
            case "bench":
                return _bench(arguments, words)
            case "doctor":
                return _doctor()
            case _:
                _run(program, arguments.report)
    except CommandError as error:
        print(f"recurra {arguments.command}: {printable(str(error))}", file=sys.stderr)
        return _MISTAKE
    except KeyboardInterrupt:
        print(f"recurra {arguments.command}: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _READER_LEFT


def _split_off_program(words: list[str]) -> tuple[list[str], list[str]]:
    """What follows a program's name, or -m, is not ours to parse."""
    if words[:1] == ["run"]:
        for index, word in enumerate(words[1:], 1):
            if word not in ("-h", "--help", "--report", "--"):
                return [*words[:index], "program"], words[index:]
    return words, []


def _demo(arguments: argparse.Namespace) -> int:
    from recurra.demo._text import load_corpus

    corpus = load_corpus(arguments.text_file)
    _require_torch()
    from recurra.demo._command import run

    return run(corpus)


def _bench(arguments: argparse.Namespace, words: list[str]) -> int:
    from recurra.bench import _spreadsheet
    from recurra.bench._suite import Selection, parse_shape

    if arguments.cells:
        return _bench_cells(arguments, words)
    names, shapes = [], [parse_shape(shape) for shape in arguments.shape]
    for word in arguments.rows:
        if "." not in word and os.sep not in word:
            names.append(word)
            continue
        rows, unknown = _spreadsheet.read(Path(word))
        shapes += rows
        if unknown:
            print(printable(f"recurra bench: {word} has columns that are not used: {unknown}"), file=sys.stderr)
    selection = Selection(
        tuple(names), tuple(shapes), arguments.only_pass, tuple(arguments.groups), arguments.precision
    )
    if arguments.framework:
        if arguments.quantized or arguments.precision:
            raise CommandError("--framework times each row in its own type; drop --quantized and --precision")
        from recurra.bench._frameworks import run

        return run(
            arguments.framework, selection, arguments.device, arguments.backend, arguments.budget, arguments.output
        )
    _require_torch()
    from recurra.bench import _command, _quantized

    return (_quantized.run if arguments.quantized else _command.run)(selection, _bench_options(arguments, words))


def _bench_options(arguments: argparse.Namespace, words: list[str]) -> "Options":
    from recurra.bench._command import Options

    command, all_peers = ("recurra", *words), arguments.peers == "all"
    return Options(arguments.device, arguments.backend, arguments.budget, arguments.output, command, all_peers)


def _bench_cells(arguments: argparse.Namespace, words: list[str]) -> int:
    if arguments.shape or arguments.groups or arguments.precision or arguments.quantized or arguments.framework:
        raise CommandError("--cells has rows and a precision of its own; it takes only cells' names")
    _require_torch()
    from recurra.bench import _scan

    return _scan.run(arguments.rows, arguments.only_pass, _bench_options(arguments, words))


def _doctor() -> int:
    # PyTorch brings the OpenMP runtime that the engine would share with it. If it is broken, the report says so.
    with contextlib.suppress(ImportError, OSError):
        importlib.import_module("torch")
    try:
        from recurra.doctor._command import run
    except ImportError as error:
        raise CommandError(f"the engine cannot be loaded ({error}); reinstall Recurra") from None
    return run()


def _run(program: list[str], report: bool) -> NoReturn:
    from recurra.run._command import run

    run(program, report)


def _require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise CommandError("this needs PyTorch, which is not installed: pip install torch")


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 0.5")
    return seconds


def _json_path(text: str) -> Path:
    if Path(text).suffix != ".json":
        raise argparse.ArgumentTypeError(f"{text!r} must be a file name that ends in .json")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="recurra", description="A fast engine for LSTM, GRU and RNN layers.")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser(
        "demo",
        help="train a character-level LSTM with PyTorch and with Recurra",
        description="Train a character-level LSTM twice from one seed, with torch.nn.LSTM and "
        "with Recurra, on the GPU if there is one.",
    )
    demo.add_argument(
        "text_file",
        nargs="?",
        type=Path,
        metavar="TEXT_FILE",
        help="UTF-8 text to learn from (default: Python's built-in help)",
    )

    bench = commands.add_parser(
        "bench",
        allow_abbrev=False,
        help="check and time Recurra against torch.nn",
        description="Check Recurra's layers against float64, then time them against torch.nn's. "
        "The exit status is 1 if a row fails its check.",
    )
    bench.add_argument(
        "rows",
        nargs="*",
        metavar="ROW | FILE.csv",
        help="rows by name, or a table of shapes whose columns are the keys of --shape (default: the whole suite)",
    )
    for group, rows in (
        ("edges", "the rows at the edges of the suite: very small, very large, and float64"),
        ("stock-cells", "the rows of LSTMCell, GRUCell and RNNCell in a loop, with and without install()"),
    ):
        bench.add_argument(f"--{group}", dest="groups", action="append_const", const=group, default=[], help=rows)
    bench.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="KEY=VALUE,...",
        help="a shape of your own, such as cell=gru,hidden=256,steps=100,batch=32; the other "
        "keys are input, layers, directions, proj, packed, stepped and dtype; may be repeated",
    )
    bench.add_argument(
        "--quantized", action="store_true", help="time a Model in each precision against ONNX Runtime's int8 instead"
    )
    bench.add_argument(
        "--cells", action="store_true", help="time users' own cells through recurra.scan against their loops instead"
    )
    bench.add_argument(
        "--framework", choices=("flax", "keras"), help="time its layers, with and without install(), instead"
    )
    bench.add_argument("--device", choices=("gpu", "cpu"), help="default: the GPU, if PyTorch finds one")
    bench.add_argument("--pass", dest="only_pass", choices=("infer", "train"), help="default: both")
    bench.add_argument(
        "--precision",
        choices=("tf32", "float32", "float16", "bfloat16", "float64"),
        help="tf32 and float32 run the float32 rows with TF32 on and off; the others convert every row "
        "(default: each row's own type, and PyTorch's TF32 switch as it is)",
    )
    bench.add_argument(
        "--peers",
        choices=("all", "torch"),
        default="all",
        help="torch leaves out cuDNN's other algorithms and ONNX Runtime, and is much quicker (default: %(default)s)",
    )
    bench.add_argument("--backend", default="auto", metavar="NAME", help="passed to recurra.backend")
    bench.add_argument(
        "--budget",
        type=_seconds,
        default=0.15,
        metavar="SECONDS",
        help="how long to repeat each measurement (default: %(default)s)",
    )
    bench.add_argument(
        "--output",
        type=_json_path,
        default=Path("recurra-bench.json"),
        metavar="FILE.json",
        help="the results; the chart goes beside them, as FILE.png (default: %(default)s)",
    )

    commands.add_parser(
        "doctor",
        help="say what was found on this machine, and check it",
        description="Say which CPU features, GPU and libraries Recurra finds, run a quick check, and give the cure "
        "for what is wrong. The exit status is 1 if something is.",
    )

    run = commands.add_parser(
        "run",
        usage="%(prog)s [--report] (SCRIPT | -m MODULE | COMMAND) [ARGUMENT ...]",
        help="run a program with its recurrent layers and cells on Recurra",
        description="Run a program with recurra.install() in effect in it and in the Python processes that it starts.",
    )
    run.add_argument("--report", action="store_true", help="at exit, list what ran on Recurra and what did not")
    run.add_argument(
        "script",
        metavar="SCRIPT",
        help="a Python file, -m and a module, or a command on the PATH, such as torchrun; what follows is passed on",
    )
    return parser

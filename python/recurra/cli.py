"""The `recurra` command. PyTorch loads only once the arguments are known to be good."""

import argparse
import contextlib
import importlib.util
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from recurra._terminal import CommandError, printable

__all__ = ["main"]

_MISTAKE = 2  # as in argparse
_INTERRUPTED = 130  # as in a shell
_READER_LEFT = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    # What follows a script's name, or -m, is not ours to parse.
    passes_on = len(words) > 1 and words[0] == "run" and words[1] not in ("-h", "--help")
    arguments = _parser().parse_args(["run", "script"] if passes_on else words)
    try:
        match arguments.command:
            case "demo":
                return _demo(arguments)
            case "bench":
                return _bench(arguments, words)
            case "doctor":
                return _doctor()
            case _:
                _run(words[1:])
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


def _demo(arguments: argparse.Namespace) -> int:
    from recurra.demo._text import load_corpus

    corpus = load_corpus(arguments.text_file)
    _require_torch()
    from recurra.demo._command import run

    return run(corpus)


def _bench(arguments: argparse.Namespace, words: list[str]) -> int:
    from recurra.bench._suite import Selection, parse_shape

    shapes = tuple(parse_shape(shape) for shape in arguments.shape)
    selection = Selection(tuple(arguments.rows), shapes, arguments.only_pass)
    _require_torch()
    from recurra.bench._command import Options, run

    command = ("recurra", *words)
    options = Options(arguments.device, arguments.backend, arguments.budget, arguments.output, command)
    return run(selection, options)


def _doctor() -> int:
    # PyTorch brings the OpenMP runtime that the engine would share with it. If it is broken, the report says so.
    with contextlib.suppress(ImportError, OSError):
        importlib.import_module("torch")
    try:
        from recurra.doctor._command import run
    except ImportError as error:
        cure = "install GCC's OpenMP runtime (libgomp1 on Debian)" if "libgomp" in str(error) else "reinstall Recurra"
        raise CommandError(f"the engine cannot be loaded ({error}); {cure}") from None
    return run()


def _run(words: list[str]) -> NoReturn:
    _require_torch()
    from recurra.run._command import run

    run(words)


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
    bench.add_argument("rows", nargs="*", metavar="ROW", help="rows of the suite (default: all)")
    bench.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="KEY=VALUE,...",
        help="a shape of your own, such as cell=gru,hidden=256,steps=100,batch=32; the other "
        "keys are input, layers, directions, proj, packed and dtype; may be repeated",
    )
    bench.add_argument("--device", choices=("gpu", "cpu"), help="default: the GPU, if PyTorch finds one")
    bench.add_argument("--pass", dest="only_pass", choices=("infer", "train"), help="default: both")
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
        usage="%(prog)s (SCRIPT | -m MODULE) [ARGUMENT ...]",
        help="run a Python program with its recurrent layers on Recurra",
        description="Run a program as `python` would, with recurra.install() in effect in it and in the Python "
        "processes that it starts.",
    )
    run.add_argument("script", metavar="SCRIPT", help="a file, or -m and a module; what follows is passed on")
    return parser

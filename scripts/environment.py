"""Prints the path of a Python that meets the requirements: this one if it does, else that of .venv, made to."""

import argparse
import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

VENV = Path(__file__).resolve().parent.parent / ".venv"


def release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def version_of(name: str) -> str | None:
    """CMake counts however it was installed."""
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        if name == "cmake" and shutil.which(name):
            return subprocess.check_output([name, "--version"], text=True)
        return None


def is_met(requirement: str) -> bool:
    name, _, least = requirement.partition(">=")
    version = version_of(name)
    return version is not None and release(version) >= release(least)


def run(*command: str | Path, cure: str) -> None:
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(f"Could not set up {VENV}. {cure}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirements", nargs="+", help="NAME or NAME>=VERSION")
    parser.add_argument("--optional", nargs="*", default=[], help="installed in .venv, but not asked of another Python")
    arguments = parser.parse_args()

    if release(sys.version) < [3, 10]:
        sys.exit(f"{sys.executable} is Python {sys.version.split()[0]}; Recurra needs 3.10 or later (make PYTHON=...)")
    if Path(sys.prefix).resolve() == VENV.resolve():
        missing = [each for each in arguments.requirements + arguments.optional if not is_met(each)]
        if missing:
            run(sys.executable, "-m", "pip", "install", *missing, cure="pip's message is above.")
    elif not all(map(is_met, arguments.requirements)):
        if not (VENV / "bin/pip").exists():
            run(sys.executable, "-m", "venv", VENV, cure="On Debian and Ubuntu, install python3-venv and python3-dev.")
        sys.exit(subprocess.run([VENV / "bin/python", *sys.argv], check=False).returncode)
    print(sys.executable)


if __name__ == "__main__":
    main()

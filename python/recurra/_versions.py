"""The versions of JAX, Flax and Keras whose private parts the adapters are known to fit."""

import importlib.metadata
import re
import sys

# The oldest and the newest, by their first two numbers.
KNOWN = {"jax": ((0, 6), (0, 12)), "flax": ((0, 10), (0, 12)), "keras": ((3, 11), (3, 16))}


def installed(package: str) -> str | None:
    """Its version, without importing it."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def mismatch(package: str, version: str) -> str | None:
    oldest, newest = KNOWN[package]
    if oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= newest:
        return None
    return f"Recurra knows {package} {oldest[0]}.{oldest[1]} to {newest[0]}.{newest[1]}, and this is {version}"


def obstacle(package: str) -> str | None:
    """Why a package that has been imported must be left alone."""
    if package not in KNOWN:
        return None
    module = sys.modules[package]
    if why := mismatch(package, getattr(module, "__version__", "an unknown version")):
        return why
    on_jax = package == "flax" or (package == "keras" and module.backend.backend() == "jax")
    return obstacle("jax") if on_jax else None

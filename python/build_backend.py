"""Builds with maturin where Rust works, and a pure wheel with hatchling where it does not.

RESPGATE_BUILD is `auto` (the default), `rust` (fail without the extension) or `python`.
"""

import functools
import os
import subprocess
import sys
import tomllib
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

os.environ["MATURIN_NO_INSTALL_RUST"] = "1"


def _rust_works() -> bool:
    needed = tomllib.loads(Path("Cargo.toml").read_text("utf-8"))["workspace"]["package"]
    try:
        # A rustup shim may have no toolchain, and cargo may have no registry.
        found = subprocess.check_output(["rustc", "--version"], text=True, timeout=60).split()[1]
        if _version(found) < _version(needed["rust-version"]):
            return False
        subprocess.run(["cargo", "fetch", "--locked"], check=True, timeout=300)
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def _version(text: str) -> list[int]:
    return [int(number) for number in text.split(".")[:2]]


@functools.cache
def _builder() -> str:
    mode = os.environ.get("RESPGATE_BUILD", "auto")
    if mode not in ("auto", "rust", "python"):
        sys.exit(f"RESPGATE_BUILD must be auto, rust or python, not {mode!r}")
    return "maturin" if mode == "rust" or mode == "auto" and _rust_works() else "hatchling"


def _hook(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        # Each hook is a process of its own: the builder that was installed keeps them agreed.
        installed = [builder for builder in ("maturin", "hatchling") if find_spec(builder)]
        undecided = len(installed) != 1 or "RESPGATE_BUILD" in os.environ
        builder = _builder() if undecided else installed[0]
        module = import_module("maturin" if builder == "maturin" else "hatchling.build")
        return getattr(module, name)(*args, **kwargs)

    return call


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return ["maturin>=1.9,<2"] if _builder() == "maturin" else ["hatchling>=1.27"]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return get_requires_for_build_wheel() + ([] if _builder() == "maturin" else ["editables"])


def get_requires_for_build_sdist(config_settings: Any = None) -> list[str]:
    return ["hatchling>=1.27"]


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    """The sdist holds both engines, whichever this machine can build."""
    name: str = import_module("hatchling.build").build_sdist(sdist_directory, config_settings)
    return name


build_wheel = _hook("build_wheel")
build_editable = _hook("build_editable")

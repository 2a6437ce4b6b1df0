"""The choice of engine: the Rust extension where it is built, otherwise pure Python."""

import os
from importlib import import_module
from importlib.util import find_spec

from respgate.codec.interface import Engine

NATIVE = (
    os.environ.get("RESPGATE_PURE_PYTHON", "0") in ("", "0")
    and find_spec("respgate._native") is not None
)
ENGINE_NAME = "rust" if NATIVE else "python"
engine: Engine = import_module("respgate._native" if NATIVE else "respgate.codec.pure")

# PyO3 raises a panic as a BaseException, which `except Exception` would let reach the event loop.
BUGS: tuple[type[BaseException], ...] = (Exception, getattr(engine, "Panic", Exception))

"""Traces and usage that wait on disk, from a shutdown until the database takes them."""

import logging
import os
from pathlib import Path

import msgspec

from respgate.store.traces import Batch


class Spool:
    """A folder with one file for each worker that left batches. Its methods block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, batches: list[Batch]) -> Path:
        """The file appears whole or not at all."""
        self._folder.mkdir(0o700, exist_ok=True)
        draft = self._folder / f"{batches[0].writer}.draft"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(batches))
            file.flush()
            os.fsync(file.fileno())
        return draft.replace(draft.with_suffix(".json"))

    def paths(self) -> list[Path]:
        """The files that wait, oldest first."""
        return sorted(self._folder.glob("*.json"))

    def read(self, path: Path) -> list[Batch]:
        """Empty if another worker has finished with the file. A damaged one is set aside."""
        try:
            return msgspec.json.decode(path.read_bytes(), type=list[Batch])
        except FileNotFoundError:
            return []
        except ValueError:
            logging.getLogger("respgate").error("%s is damaged, and was set aside", path)
            path.replace(path.with_suffix(".damaged"))
            return []

"""Which data folder a configuration uses, when it is served and when a command names it.

Each configuration has a default folder of its own under the user's state folder. A registry there
records who has used which folder, so that a folder follows a moved file and a command finds the
folder of a running gateway. The state folder may hold data itself, from release 0.1.0 or from a
command without a configuration; the first configuration to serve or to make a key claims that.
"""

import contextlib
import errno
import hashlib
import os
import socket
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import platformdirs
from msgspec import Struct
from msgspec.structs import asdict

from respgate.config import Config
from respgate.errors import ConfigError

Origin = Literal["default", "file", "option"]  # of a folder: ours, `server.data_dir`, `--data-dir`


class _Use(Struct):
    """That a configuration has used a folder."""

    source: str  # a file's absolute path, or an upstream's URL
    folder: str
    origin: Origin
    digest: str  # of the file, by which it is known after a move
    has_remote_database: bool
    port: int | None = None  # where it was served, until another gateway takes that port
    pid: int = 0

    @property
    def is_orphan(self) -> bool:
        """Whether its configuration file has been moved or deleted."""
        return bool(self.digest) and not os.path.exists(self.source)

    @property
    def is_running(self) -> bool:
        """Whether the gateway that recorded it is still alive."""
        if self.port is None:
            return False
        if sys.platform != "win32":  # where this call would end the process
            try:
                os.kill(self.pid, 0)
            except OSError:
                return False
        return True


_COLUMNS = ", ".join(_Use.__struct_fields__)
_CREATE = f"CREATE TABLE IF NOT EXISTS uses ({_COLUMNS}, PRIMARY KEY (source, folder))"
_RECORD = f"REPLACE INTO uses ({_COLUMNS}) VALUES (:{', :'.join(_Use.__struct_fields__)})"


class _RegistryUnavailable(ConfigError):
    """The user has no writable state folder, as is usual for a service."""


def _root() -> Path:
    return platformdirs.user_state_path("respgate")


@contextlib.contextmanager
def _registry() -> Iterator[sqlite3.Connection]:
    """One transaction, so that two configurations that start together never claim one folder."""
    try:
        _root().mkdir(0o700, parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(_root() / "folders.db", 30)) as registry, registry:
            registry.execute("BEGIN IMMEDIATE")
            registry.execute(_CREATE)
            yield registry
    except (OSError, sqlite3.Error) as error:
        raise _RegistryUnavailable(
            f"server.data_dir: the default, in {_root()}, cannot be used ({error}); set another"
        ) from None


def _uses(registry: sqlite3.Connection) -> list[_Use]:
    return [_Use(*row) for row in registry.execute(f"SELECT {_COLUMNS} FROM uses ORDER BY rowid")]


def _has_keys(folder: str) -> bool:
    """Revoked keys count, as they do for a gateway."""
    path = Path(folder, "respgate.db")
    if not os.path.exists(path):
        return False
    with contextlib.closing(sqlite3.connect(path)) as database:
        has_table = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'api_keys'")
        return bool(has_table.fetchall() and database.execute("SELECT 1 FROM api_keys").fetchall())


def is_port_taken(host: str, port: int) -> bool:
    """Whether a server of any user listens there. Nothing is contacted."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


class DataDir:
    """Chooses the folder of one configuration.

    `source` is a file's absolute path, an upstream's URL, or empty if a command was given neither.
    """

    def __init__(self, source: str, config: Config, is_option: bool) -> None:
        self._source, self._config = source, config
        self._named = config.server.data_dir
        self._origin: Origin = "option" if is_option else "file" if self._named else "default"
        is_file = os.path.isfile(source)
        self._digest = hashlib.sha256(Path(source).read_bytes()).hexdigest() if is_file else ""

    def to_serve(self, port: int) -> str:
        """Claims the folder and records the gateway. `port` is 0 if it is not known."""
        with self._optional_if_named(), _registry() as registry:
            uses = _uses(registry)
            folder = self._named or self._default(uses)
            if not self._named:
                self._check_keys_stay(folder, uses, port)
            # Neither a mounted app nor a start that is about to fail displaces a running gateway.
            is_served = not port and any(use.is_running and use.folder == folder for use in uses)
            if not (is_served or is_port_taken(self._config.server.host, port)):
                registry.execute("UPDATE uses SET port = NULL WHERE port = ? AND port > 0", (port,))
                self._record(registry, uses, folder, port)
            return folder
        return self._named

    def to_inspect(self) -> str:
        """The folder that the configuration is served from, or would be."""
        with self._optional_if_named(), _registry() as registry:
            return self._served(_uses(registry))
        return self._named

    def to_manage(self, claims: bool = False) -> str:
        """As `to_inspect`, but fails if the gateway seems to run from an unknown folder."""
        with self._optional_if_named(), _registry() as registry:
            uses = _uses(registry)
            folder = self._served(uses)
            if not self._named:
                self._check_gateway_is_known(folder, uses)
                if claims and self._source and all(use.folder != folder for use in uses):
                    self._record(registry, uses, folder, None)
            return folder
        return self._named

    def _optional_if_named(self) -> contextlib.AbstractContextManager[None, bool | None]:
        return (
            contextlib.suppress(_RegistryUnavailable) if self._named else contextlib.nullcontext()
        )

    def _own(self, uses: list[_Use]) -> list[_Use]:
        """Those of this configuration: under this name, through a link, or before a move."""
        if not self._source:
            return [use for use in uses if os.path.isdir(use.folder)]
        own = [use for use in uses if use.source == self._source]
        if own or not self._digest:
            return own
        files = [use for use in uses if use.digest]
        linked = [u for u in files if not u.is_orphan and os.path.samefile(u.source, self._source)]
        moved = [use for use in files if use.digest == self._digest and use.is_orphan]
        return linked or (moved if len({use.source for use in moved}) == 1 else [])

    def _default(self, uses: list[_Use]) -> str:
        root, taken = _root(), {os.path.realpath(use.folder) for use in uses}
        for use in self._own(uses):
            if use.origin == "default":
                return use.folder
        is_claimable = (root / "limits").exists() or (root / "respgate.db").exists()
        if not self._source or is_claimable and os.path.realpath(root) not in taken:
            return str(root)
        # The name is hashed again while a file that has since moved holds the folder.
        others = {use.folder for use in uses if use.source != self._source}
        name = self._source
        while True:
            name = hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
            if (folder := str(root / "configurations" / name)) not in others:
                return folder

    def _served(self, uses: list[_Use]) -> str:
        if self._origin == "option":
            return self._named
        own = [use for use in self._own(uses) if os.path.isdir(use.folder)]
        # A gateway that is stopped is expected back with the `--data-dir` that it last had.
        last = [use for use in own[-1:] if use.origin == "option"] if self._source else own
        found = [use for use in own if use.is_running] or last
        if len({use.folder for use in found}) > 1:
            choices = "".join(f"\n  {use.folder} ({use.source})" for use in found)
            flags = "--data-dir" if self._source else "--config, --upstream or --data-dir"
            raise ConfigError(f"several data folders are in use; choose with {flags}:{choices}")
        if not found:
            return self._named or self._default(uses if self._source else [])
        if not self._source and found[-1].has_remote_database:
            raise ConfigError(
                f"the gateway's data is in PostgreSQL; give --config {found[-1].source}"
            )
        return found[-1].folder

    def _record(
        self, registry: sqlite3.Connection, uses: list[_Use], folder: str, port: int | None
    ) -> None:
        origin = self._origin
        for use in self._own(uses):
            if use.is_orphan:
                sql = "UPDATE OR REPLACE uses SET source = ? WHERE source = ?"
                registry.execute(sql, (self._source, use.source))
            if use.folder == folder and use.origin == "default":
                origin = "default"  # naming its own folder once does not give it up
        forgotten = [(u.folder,) for u in uses if u.is_orphan and not os.path.isdir(u.folder)]
        registry.executemany("DELETE FROM uses WHERE folder = ?", forgotten)
        is_remote = bool(self._config.storage.database_url_env)
        use = _Use(self._source, folder, origin, self._digest, is_remote, port, os.getpid())
        registry.execute(_RECORD, asdict(use))

    def _check_keys_stay(self, folder: str, uses: list[_Use], port: int) -> None:
        """A gateway without keys admits anyone local, so it must never take a keyed one's place."""
        if self._config.keys or self._config.storage.database_url_env or _has_keys(folder):
            return
        own = self._own(uses)
        suspects = [use for use in own[-1:] if use.folder != folder]
        if not own:
            suspects = [
                use
                for use in uses
                if use.folder == str(_root())
                or (use.origin != "file" and (use.is_orphan or port and use.port == port))
            ]
        for use in suspects:
            if _has_keys(use.folder):
                raise ConfigError(
                    f"this gateway would have no keys, but it may be the one that {use.source} "
                    f"served, whose keys are in {use.folder}. To keep those, set server.data_dir "
                    "or --data-dir to that folder. Otherwise make a key with `respgate keys "
                    "create`, or name a new folder to serve without keys"
                )

    def _check_gateway_is_known(self, folder: str, uses: list[_Use]) -> None:
        """Another user's gateway, such as a service, is in no registry that this user can read."""
        own, server = self._own(uses), self._config.server
        if any(use.is_running for use in own) or self._config.storage.database_url_env:
            return
        port = next((use.port for use in reversed(own) if use.port), server.port)
        is_known = any(use.port == port and use.is_running for use in uses)
        if not is_known and is_port_taken(server.host, port):
            raise ConfigError(
                f"port {port} is in use, but not by a gateway whose data folder is known here. If "
                f"it is this gateway, give its --data-dir; if not, give --data-dir {folder}"
            )

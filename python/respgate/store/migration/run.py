"""One migration, top to bottom. The rows arrive in one transaction, after the uploads' bytes."""

import asyncio
import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import msgspec

from respgate.config import Config
from respgate.errors import ConfigError
from respgate.store.blobs import Bucket
from respgate.store.causes import cause_of
from respgate.store.database import Database
from respgate.store.drivers import Postgres
from respgate.store.migration import merge
from respgate.store.migration.ledger import Ledger
from respgate.store.migration.snapshot import Snapshot, is_in_use
from respgate.store.migration.staging import Stage, staged
from respgate.store.secret import INHERITED, Secrets
from respgate.store.spool import Spool
from respgate.store.traces import Batch

_ONE_AT_A_TIME = "SELECT pg_try_advisory_xact_lock(7265737068)"
_UPLOAD_THREADS = 4
_MOST_NAMED = 20
_COPIED_FILES = "SELECT name FROM migrated_records WHERE folder = %s AND kind = 'files'"


class Listener(Protocol):
    """Hears how a migration goes."""

    def progress(self, step: str, done: int = 0, total: int = 0) -> None: ...

    def warn(self, message: str) -> None: ...


class Count(NamedTuple):
    """How many rows or uploads the folder has, and how many of those the target has."""

    name: str
    in_folder: int
    in_target: int


class Migration:
    """From a configuration's data folder to its `[storage]`. The folder is only read."""

    def __init__(self, config: Config, listener: Listener, keeps_target: bool) -> None:
        self._folder = Path(config.server.data_dir)
        self._storage = config.storage
        self._listener = listener
        self._keeps_target = keeps_target
        self._bucket: Bucket | None = None
        self._counts: list[Count] = []

    def run(self) -> list[Count]:
        """Raises a `ConfigError` that names the cause, with no row changed."""
        storage, path = self._storage, self._folder / "respgate.db"
        if not (storage.database_url_env or storage.s3_bucket):
            raise ConfigError("[storage] names no database_url_env or s3_bucket to migrate to")
        with self._naming_folder_errors(), contextlib.ExitStack() as stack:
            if not (path.exists() or storage.s3_bucket and any(self._folder.glob("files/*"))):
                raise ConfigError(f"there is no {path}; give the old gateway's --data-dir")
            if storage.s3_bucket:
                with self._naming_bucket_errors():
                    self._bucket = Bucket(storage.s3_bucket, storage.s3_endpoint)
                    self._bucket.ping()
            target = storage.database_url_env and stack.enter_context(self._transaction())
            was_in_use = is_in_use(path)
            # Opened first, so that a batch which a gateway saves meanwhile is not missed.
            spool = [*self._open_spool(stack)]
            self._listener.progress("reading the folder")
            snapshot = Snapshot(path)
            stack.callback(snapshot.connection.close)
            if target:
                self._copy_rows(target, snapshot, spool)
            else:
                self._copy_uploads(snapshot.column("SELECT id FROM files"))
        if was_in_use or is_in_use(path):
            self._listener.warn(
                f"a gateway is still running on {self._folder}; "
                "stop it and run this again, to copy what it has written since"
            )
        return self._counts

    def _copy_rows(self, target: Any, snapshot: Snapshot, spool: list[IO[bytes]]) -> None:
        ledger = Ledger(target, snapshot)
        ledger.add_spool(self._batches(spool))
        ledger.save_marks()
        totals = self._stage(target, snapshot)
        kinds = merge.kinds_of_records(target, ledger.folder, snapshot.tables)
        self._listener.progress("comparing")
        self._refuse_disputes([name for records in kinds for name in records.compare()])
        if self._bucket:
            self._sync_uploads(target, self._bucket, ledger.folder)

        self._listener.progress("merging")
        for records in kinds:
            if not records.is_edited:
                records.apply()
        target.execute(merge.LOCK)
        ledger.check_spool_is_unsaved()
        for records in kinds:
            if records.is_edited:
                self._refuse_disputes(records.compare())  # again, now that they cannot change
                records.apply()
        for table in snapshot.tables:
            if table.name in merge.SUMMED:
                merge.add_sums(target, ledger.folder, table)
        merge.add_writers_and_audit(target, ledger.folder)
        self._pass_on_secret(target)
        self._counts[:0] = [
            Count(table.name, totals[table.name], merge.count_present(target, table))
            for table in snapshot.tables
        ]

    def _stage(self, target: Any, snapshot: Snapshot) -> dict[str, int]:
        """Returns each table's count of rows."""
        totals = {}
        for table in snapshot.tables:
            [total] = snapshot.column(f"SELECT COUNT(*) FROM {table.name}")
            stage, totals[table.name] = Stage(target, table), total
            report = functools.partial(self._listener.progress, table.name, total=total)
            with contextlib.closing(snapshot.rows(table)) as rows:
                stage.fill(rows, report if total else lambda _: None)
            (found,) = target.execute(f"SELECT COUNT(*) FROM {staged(table.name)}").fetchone()
            merge.check(table.name, total, found)
            if stage.repaired:
                self._listener.warn(
                    f"{table.name}: altered {stage.repaired:,} value(s) that PostgreSQL refuses "
                    "(a NUL, broken UTF-8, an overlong name, or a number that is no 64-bit integer)"
                )
        return totals

    def _refuse_disputes(self, names: list[str]) -> None:
        if names and not self._keeps_target:
            more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
            raise ConfigError(
                f"the folder and PostgreSQL have each changed {', '.join(names[:_MOST_NAMED])}"
                f"{more}, so no row was copied. With --keep-target these stay as they are in "
                "PostgreSQL, and the rest is copied"
            )

    def _pass_on_secret(self, target: Any) -> None:
        if not (self._folder / "secret").exists():
            self._listener.warn(
                "the folder holds no secret, so its gateway had a RESPGATE_SECRET; "
                "the nodes need that same one, there or in RESPGATE_OLD_SECRETS"
            )
        secrets = Secrets(self._folder)
        known = [sealed for (sealed,) in target.execute(INHERITED)]
        if sealed := secrets.sealed_for_nodes(known):
            target.execute("INSERT INTO inherited_secrets VALUES (%s)", (sealed,))
            self._listener.progress("passing on the folder's secret, encrypted")

    def _sync_uploads(self, target: Any, bucket: Bucket, folder: str) -> None:
        """Also those that a node put in this folder while it had PostgreSQL but no bucket."""
        files = f"SELECT id FROM {staged('files')}"
        gone = [name for (name,) in target.execute(f"{_COPIED_FILES} EXCEPT {files}", (folder,))]
        wanted = f"""{files} EXCEPT ({_COPIED_FILES} EXCEPT SELECT id FROM files WHERE ready = 1)"""
        names = [name for (name,) in target.execute(wanted, (folder,))]
        for (name,) in target.execute(f"SELECT id FROM files WHERE ready = 1 EXCEPT {files}"):
            names += [name] * (self._folder / "files" / name).exists()
        self._copy_uploads(sorted({*names} - {*gone}))
        with self._naming_bucket_errors():
            for name in gone:
                bucket.delete(name)

    def _copy_uploads(self, names: list[str]) -> None:
        copied, pool = 0, ThreadPoolExecutor(_UPLOAD_THREADS)
        try:
            for done, is_there in enumerate(pool.map(self._copy_upload, names), 1):
                copied += is_there
                self._listener.progress("uploads", done, len(names))
        finally:
            pool.shutdown(cancel_futures=True)
        self._counts.append(Count("uploads", len(names), copied))

    def _copy_upload(self, name: str) -> bool:
        assert self._bucket
        with self._naming_bucket_errors():
            present = self._bucket.size(name)
        try:
            file = (self._folder / "files" / name).open("rb")
        except FileNotFoundError:
            if present is None:
                self._listener.warn(f"the bytes of {name} are missing from the folder")
            return present is not None
        with file, self._naming_bucket_errors():
            if present != (size := os.fstat(file.fileno()).st_size):
                self._bucket.put(name, file)
                merge.check(f"the bytes of {name}", size, self._bucket.size(name) or 0)
        return True

    def _open_spool(self, stack: contextlib.ExitStack) -> Iterator[IO[bytes]]:
        for path in Spool(self._folder / "spool").paths():
            with contextlib.suppress(FileNotFoundError):  # a gateway has just saved it
                yield stack.enter_context(path.open("rb"))

    def _batches(self, spool: list[IO[bytes]]) -> Iterator[Batch]:
        for file in spool:
            try:
                yield from msgspec.json.decode(file.read(), type=list[Batch])
            except ValueError:
                self._listener.warn(f"{file.name} is damaged, and was left out")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Any]:
        import psycopg

        url = os.environ[self._storage.database_url_env].strip()
        try:
            with Postgres(url).connect() as target, target.transaction():
                with contextlib.closing(Database(Postgres(url))) as database:
                    asyncio.run(database.scan("SELECT 1"))  # which makes its tables
                target.prepare_threshold = None  # temporary tables come and go
                target.execute("""SET LOCAL statement_timeout = 0; SET LOCAL jit = off;
                    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL work_mem = '64MB';
                    SET LOCAL client_encoding = 'UTF8'""")
                if not target.execute(_ONE_AT_A_TIME).fetchone()[0]:
                    raise ConfigError("another migration to this database is under way")
                yield target
        except psycopg.Error as error:
            # The server's summary quotes no row. The driver's own messages may quote the URL.
            cause = error.diag.message_primary or cause_of(error)
            raise ConfigError(f"PostgreSQL: {cause}") from None

    @contextlib.contextmanager
    def _naming_bucket_errors(self) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"the bucket {self._storage.s3_bucket}: {cause_of(error)}") from None

    @contextlib.contextmanager
    def _naming_folder_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"{error.filename or self._folder}: {error.strerror}") from None
        except sqlite3.Error as error:
            is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            hint = "; its temporary copy needs room in $TMPDIR, or else /var/tmp" * is_full
            raise ConfigError(f"{self._folder / 'respgate.db'}: {error}{hint}") from None

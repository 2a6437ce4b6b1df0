"""Why a backing service failed, in fixed words.

A driver's own message may quote a password, an address or a row, so it is only matched.
"""

import errno
import logging
import math
import re
import time

from respgate.errors import Unavailable

_LOG_SECONDS = 60
# Each pattern has errno's names, SQLite's, PostgreSQL's states and words, then Valkey's and S3's.
_CAUSES = {
    "its disk is full": r"\b(ENOSPC|EDQUOT|SQLITE_FULL|53100)\b|XMinioStorageFull",
    "a file has reached the size limit": r"\bEFBIG\b",
    "it is out of memory": r"\b(ENOMEM|SQLITE_NOMEM|53200)\b|OutOfMemoryError",
    "it is read-only": r"\b(EROFS|25006)\b|SQLITE_READONLY|ReadOnlyError|MISCONF",
    "it is locked by another connection": r"SQLITE_(BUSY|LOCKED)|\b(55P03|40P01)\b",
    "its data is damaged": r"SQLITE_(CORRUPT|NOTADB)|\bXX00[12]\b",
    "its disk gave an I/O error, and may be full": r"\b(EIO|58030)\b|SQLITE_IOERR",
    "its file cannot be opened": r"SQLITE_CANTOPEN",
    "too many files are open": r"\bE[MN]FILE\b",
    "the password or access key was not accepted": (
        r"authentication failed|AuthenticationError|InvalidAccessKeyId|SignatureDoesNotMatch"
        r"|ExpiredToken"
    ),
    "no password or access key was given": r"no password supplied|NoCredentialsError",
    "permission was denied": (
        r"\b(EACCES|EPERM|42501)\b|pg_hba\.conf|NoPermissionError|AccessDenied|\(403\)"
    ),
    "the user does not exist": r'role ".*" does not exist',
    "the database that its URL names does not exist": r'database ".*" does not exist',
    "the bucket does not exist": r"NoSuchBucket|\(404\) when calling the HeadBucket",
    "a file or folder is missing": r"\b(ENOENT|ENOTDIR|NoSuchKey)\b",
    "it has too many connections": r"too many (clients|connections)|connection slots|max number of",
    "it is starting or stopping": r"\b57P0[123]\b|the database system is|BusyLoadingError",
    "the connection was refused": r"ECONNREFUSED|Connection refused",
    "its host name was not found": r"gaierror|(resolve|translate) host",
    "its host cannot be reached": r"E(HOST|NET)UNREACH|No route to host|Network is unreachable",
    "the TLS connection failed": r"SSL\w*Error|SSL error|support SSL|certificate ",
    "it did not answer in time": r"Timeout|ETIMEDOUT|\b57014\b|timeout expired|timed out",
    "the connection was lost": r"ECONNRESET|EPIPE|closed the conn|onnection (is )?(closed|lost)",
    "the connection failed": r"ConnectionError|connection (failed|is bad)",
    "its URL is not valid": r"^ProgrammingError ",  # with no state, it never reached the server
}
_logged_at: dict[str, float] = {}


def _code(error: BaseException) -> str | None:
    number = error.errno if isinstance(error, OSError) else None
    code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None)
    return code or errno.errorcode.get(number or 0)


def cause_of(error: BaseException) -> str:
    """Words that any caller may see."""
    clues: list[str] = []
    link: BaseException | None = error
    while link and len(clues) < 8:  # clients wrap the socket's error in their own
        clues.append(_code(link) or f"{type(link).__name__} {str(link)[:1000]}")
        link = link.__cause__ or link.__context__
    text = "\n".join(clues)
    known = (cause for cause, pattern in _CAUSES.items() if re.search(pattern, text))
    return next(known, f"it reported {_code(error) or type(error).__name__}")


def unavailable(service: str, error: BaseException) -> Unavailable:
    """The error to raise in place of a driver's. A worker logs each cause once a minute."""
    cause, now = cause_of(error), time.monotonic()
    line = f"the {service} is unavailable: {cause}"
    if now - _logged_at.get(line, -math.inf) > _LOG_SECONDS:
        _logged_at[line] = now
        logging.getLogger("respgate").warning("%s (%s)", line, _code(error) or type(error).__name__)
    return Unavailable(service, cause)

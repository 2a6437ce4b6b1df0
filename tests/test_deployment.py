"""What load balancers, object stores and the extras' oldest versions need from the gateway."""

import io
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from packaging.requirements import Requirement

from respgate.config import Server
from respgate.server import _granian_options
from respgate.store.blobs import Bucket
from tests.support.processes import ROOT


class _StoreWithoutChecksums(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def answer(self):
        self.server.received += len(self.rfile.read(int(self.headers.get("content-length", 0))))
        is_refused = any("checksum" in name.lower() for name in self.headers)
        body = b"<Result><UploadId>1</UploadId></Result>"
        self.send_response(400 if is_refused else 200)
        self.send_header("etag", '"1"')
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = answer


@pytest.mark.parametrize("size", [10, 9 << 20], ids=["whole", "in parts"])
def test_another_store_than_s3_gets_no_checksum_headers(monkeypatch, size):
    pytest.importorskip("boto3")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), _StoreWithoutChecksums) as store:
        store.received = 0
        threading.Thread(target=store.serve_forever, args=(0.02,), daemon=True).start()
        bucket = Bucket("files", f"http://127.0.0.1:{store.server_port}")
        bucket.put("name", io.BytesIO(bytes(size)))
        assert store.received >= size and bucket.open("name").read()
        store.shutdown()


@pytest.mark.parametrize(
    ("extra", "name", "too_old"),
    [
        ("valkey", "redis", "5.0.0"),  # it has no `Redis.from_pool`
        ("s3", "boto3", "1.36.0"),  # its uploads carry checksums whatever is configured
    ],
)
def test_extras_exclude_versions_that_lack_what_is_used(extra, name, too_old):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    [needed] = [each for each in map(Requirement, extras[extra]) if each.name == name]
    assert too_old not in needed.specifier


def test_an_idle_connection_outlasts_a_load_balancers_and_the_manual_has_the_figure():
    settings = _granian_options("127.0.0.1", Server())["http1_settings"]
    seconds = settings.header_read_timeout // 1000
    assert seconds > 600
    assert f"idle connection after {seconds} seconds" in (ROOT / "docs/operations.md").read_text()


def test_the_container_has_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(sorted(project["optional-dependencies"]))
    assert f"'.[{extras}]'" in (ROOT / "deploy/Containerfile").read_text()


def test_systemd_waits_for_the_drain():
    unit = (ROOT / "deploy/respgate.service").read_text()
    assert int(unit.partition("TimeoutStopSec=")[2].split()[0]) > Server().drain_timeout + 1

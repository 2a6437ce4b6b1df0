"""One PostgreSQL, Valkey and SeaweedFS for the whole run. conftest.py offers these fixtures."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.processes import TOOLS, Service, eventually, free_port

NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{ access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
  upstream nodes {{ server 127.0.0.1:{}; server 127.0.0.1:{}; }}
  server {{ listen 127.0.0.1:{};
    location / {{ proxy_pass http://nodes; proxy_http_version 1.1; }} }} }}
"""


def _postgres(folder):
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    options = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})  # it refuses root
    command = [
        programs / "initdb",
        "-D",
        "pg",
        "-U",
        "test",
        "-A",
        "trust",
        "-E",
        "UTF8",
        "--no-sync",
    ]
    subprocess.run(command, check=True, capture_output=True, **options)
    return Service(
        port,
        [programs / "postgres", "-D", "pg", "-p", port, "-h", "127.0.0.1", "-k", ""],
        **options,
    )


def _seaweedfs(folder):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "id", "secretKey": "secret"}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        TOOLS / "services/bin/weed",
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
    ]
    command += [
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
    ]
    command += [
        "-master.peers=none",
        "-volume.max=100",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    return Service(ports["s3.port"], command, cwd=folder)


@pytest.fixture(scope="session")
def postgres():
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    service = _postgres(folder).start()
    yield service
    service.stop(signal.SIGQUIT)
    shutil.rmtree(folder, ignore_errors=True)


def new_database(postgres):
    """The URL of an empty database."""
    import psycopg

    name, server = f"t{uuid.uuid4().hex}", f"postgresql://test@127.0.0.1:{postgres.port}"

    def connect():
        with contextlib.suppress(psycopg.OperationalError):  # it listens before it is ready
            return psycopg.connect(f"{server}/postgres", autocommit=True)

    with eventually(connect, 60) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


def start_on(start, url, **storage):
    environment = {"DATABASE": url, "RESPGATE_SECRET": "shared"}
    return start(environment=environment, storage={"database_url_env": "DATABASE", **storage})


@pytest.fixture(scope="session")
def services(postgres):
    folder, port = Path(tempfile.mkdtemp()), free_port()
    folder.chmod(0o777)
    valkey = Service(
        port,
        [TOOLS / "services/bin/valkey-server", "--port", port, "--bind", "127.0.0.1", "--save", ""],
    )
    running = {
        "database": postgres,
        "limits": valkey.start(),
        "files": _seaweedfs(folder).start(),
    }
    yield running
    for name in ("limits", "files"):
        running[name].stop()  # as a shell's background job, they would ignore SIGQUIT
    shutil.rmtree(folder, ignore_errors=True)


def new_cluster(services):
    """The environment and `[storage]` of nodes on an empty database, bucket and Valkey."""
    import boto3
    import redis

    name = f"t{uuid.uuid4().hex}"
    redis.Redis("127.0.0.1", services["limits"].port).flushall()
    endpoint = f"http://127.0.0.1:{services['files'].port}"
    boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id="id",
        aws_secret_access_key="secret",
    ).create_bucket(Bucket=name)
    environment = {
        "DATABASE": new_database(services["database"]),
        "LIMITS": f"redis://127.0.0.1:{services['limits'].port}",
        "RESPGATE_SECRET": "shared",
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    storage = {
        "database_url_env": "DATABASE",
        "limits_url_env": "LIMITS",
        "s3_bucket": name,
        "s3_endpoint": endpoint,
        "sweep_interval": 0.5,
    }
    return environment, storage


@pytest.fixture
def nodes(start, services):
    """Two gateways whose clients go through nginx, which alternates between them."""
    environment, storage = new_cluster(services)
    keys = {
        "bob": {
            "requests_per_minute": 20,
            "open_streams": 10,
            "tokens_per_minute": 9999,
            "monthly_budget": 5,
        }
    }
    pair, port = (
        [start(environment=environment, storage=storage, keys=keys) for _ in range(2)],
        free_port(),
    )
    (pair[0].folder / "nginx.conf").write_text(NGINX.format(pair[0].port, pair[1].port, port))
    nginx = Service(port, ["nginx", "-p", pair[0].folder, "-c", "nginx.conf"]).start()
    for node in pair:
        node.http.base_url = f"http://127.0.0.1:{port}"
    yield pair
    nginx.stop()

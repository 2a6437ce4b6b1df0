"""Each way of installing serves a request from outside the checkout, with Rust and without."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.checks import text_of
from tests.support.documents import word
from tests.support.gateway import Gateway, standard_config
from tests.support.processes import ROOT, TOOLS
from tests.support.wire import data_url, say

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


def environment(rust):
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(
        folder for folder in folders if rust or not shutil.which("rustc", path=folder)
    )
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in ("RESPGATE_BUILD", "PYTHONPATH")
    }
    return kept | {"PATH": path, "CARGO_TARGET_DIR": str(TOOLS / "target")}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    for rust, kind in ((False, "--sdist"), (False, "--wheel"), (True, "--wheel")):
        subprocess.run(
            [sys.executable, "-m", "build", kind, "-o", folder, ROOT],
            env=environment(rust),
            check=True,
        )
    patterns = {"abi3 wheel": "*abi3*.whl", "pure wheel": "*py3-none-any.whl", "sdist": "*.tar.gz"}
    return {name: next(folder.glob(pattern)) for name, pattern in patterns.items()} | {
        "git": f"git+{ROOT.as_uri()}"
    }


@pytest.mark.parametrize("rust", [True, False], ids=["with rust", "without rust"])
@pytest.mark.parametrize("source", ["abi3 wheel", "pure wheel", "sdist", "git"])
def test_it_installs_and_serves(sources, upstream, tmp_path, source, rust):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    command = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-compile",
        "--no-cache-dir",
    ]
    subprocess.run([*command, sources[source]], cwd=tmp_path, env=environment(rust), check=True)
    is_native = source == "abi3 wheel" or rust and source != "pure wheel"
    gateway = Gateway("rust" if is_native else "python", tmp_path, standard_config(upstream.url))
    gateway.program = [tmp_path / "venv/bin/respgate"]
    gateway.environment |= {"RESPGATE_PURE_PYTHON": "", "PYTHONPATH": ""}
    try:
        assert text_of(gateway.start().ask(stream=True)) == "Hello."
        assert gateway.http.get("/console/views/usage.js").is_success
        letter = {"type": "input_file", "file_data": data_url("", word("Dear Ada"))}
        refused = gateway.post(say("user", letter))
        assert refused.status_code == 400 and "respgate[documents]" in refused.text
    finally:
        gateway.kill()

"""Which data folder a gateway and the commands use when the configuration names none."""

import shutil
import subprocess
import sys

import pytest

from tests.support.gateway import bearer
from tests.support.processes import free_port


@pytest.fixture
def unnamed(prepare, tmp_path):
    """Makes gateways of one user, with no `data_dir` and by default no keys."""

    def make(keys=None, **changes):
        home = {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
        gateway = prepare(environment=home, keys=keys, **changes)
        gateway.configure(gateway.config | {"server": {"port": gateway.port, "data_dir": None}})
        return gateway

    return make


def create_key(gateway, *arguments, name="carol"):
    made = gateway.cli("keys", "create", name, *arguments)
    assert made.returncode == 0, made.stderr
    return made.stdout.strip()


def status(gateway, key):
    return gateway.post(key=key).status_code


def test_two_files_share_nothing(unnamed):
    staging, production = unnamed(), unnamed()
    theirs, ours = create_key(staging), create_key(production)
    stored = staging.start().ask(key=theirs)["id"]
    assert (status(production.start(), theirs), status(production, ours)) == (401, 200)
    assert production.post(previous_response_id=stored, key=ours).status_code == 404
    assert staging.output("stderr").startswith("data folder: ")
    assert staging.cli("keys", "list").stderr == staging.output("stderr")


def test_two_upstreams_share_nothing(unnamed, upstream, second_upstream):
    first, second = unnamed(), unnamed()
    for gateway, url in ((first, upstream.url), (second, second_upstream.url)):
        gateway.start("serve", "--upstream", url, "--port", str(gateway.port))
    path = f"/v1/responses/{first.ask()['id']}"
    assert (first.http.get(path).status_code, second.http.get(path).status_code) == (200, 404)
    (first.folder / "respgate.toml").unlink()
    assert "several data folders" in first.cli("keys", "create", "carol").stderr
    second.kill()
    key = create_key(first)  # only one is running now
    first.http.get("/v1/models", headers=bearer(key))
    assert "carol" in first.cli("keys", "list", "--upstream", upstream.url + "/").stdout


def test_the_first_to_serve_keeps_the_shared_folder_of_release_0_1(unnamed, tmp_path):
    first, second = unnamed(), unnamed()
    key = create_key(first, "--data-dir", tmp_path / "respgate")
    assert "carol" in second.cli("keys", "list").stdout and second.cli("check").returncode == 0
    assert (status(first.start(), key), status(first, "wrong")) == (200, 401)
    refused = second.cli("serve")
    assert refused.returncode == 1 and "would have no keys" in refused.stderr
    own = create_key(second)
    assert (status(second.start(), key), status(second, own)) == (401, 200)


def test_a_folder_follows_its_file_and_a_move_never_drops_the_keys(unnamed):
    gateway = unnamed()
    key, path = create_key(gateway), gateway.folder / "respgate.toml"
    text = path.read_text()
    path = path.rename(gateway.folder / "moved.toml")
    assert status(gateway.start("serve", "--config", "moved.toml"), key) == 200
    gateway.kill()
    (gateway.folder / "link.toml").symlink_to(path)
    assert "carol" in gateway.cli("keys", "list", "--config", "link.toml").stdout

    (gateway.folder / "respgate.toml").write_text(text)  # a new file under the old name
    assert "carol" not in gateway.cli("keys", "list").stdout
    assert "would have no keys" in gateway.cli("serve").stderr  # on the keyed gateway's port

    path.unlink()
    (gateway.folder / "edited.toml").write_text(text + "# edited\n")
    refused = gateway.cli("serve", "--config", "edited.toml", "--port", free_port())
    assert "would have no keys" in refused.stderr


def test_commands_reach_a_gateway_that_was_given_a_folder(unnamed):
    gateway = unnamed(keys={}).start("serve", "--data-dir", "elsewhere")
    assert "cannot listen" in gateway.cli("serve").stderr
    assert status(gateway, create_key(gateway)) == 200
    gateway.kill()
    assert "carol" in gateway.cli("keys", "list").stdout


def test_leaving_out_the_folder_never_drops_the_keys(unnamed):
    gateway = unnamed().start("serve", "--data-dir", "elsewhere")
    create_key(gateway)
    gateway.kill()
    assert "would have no keys" in gateway.cli("serve").stderr


def test_another_users_command_fails_or_is_given_the_folder(unnamed, tmp_path):
    gateway = unnamed(keys={})
    (tmp_path / "file").touch()
    service = {"XDG_STATE_HOME": str(tmp_path / "file"), "RESPGATE_DATA_DIR": "service"}
    user = gateway.environment
    gateway.environment = user | service  # with no state folder that it could write
    assert status(gateway.start(), create_key(gateway)) == 200
    gateway.environment = user
    refused = gateway.cli("keys", "create", "dave")
    assert refused.returncode == 1 and "--data-dir" in refused.stderr and not refused.stdout


def test_a_deleted_folder_is_made_again(unnamed):
    gateway = unnamed()
    folder = (
        gateway.cli("keys", "create", "carol").stderr.removeprefix("data folder: ").splitlines()[0]
    )
    shutil.rmtree(folder)
    assert status(gateway.start(), "none") == 200 and folder in gateway.output("stderr")


def test_a_mounted_app_does_not_displace_the_running_gateway(unnamed):
    gateway = unnamed().start()
    mount = "from respgate.app import create_app; create_app('respgate.toml')"
    subprocess.run(
        [sys.executable, "-c", mount], cwd=gateway.folder, env=gateway.environment, check=True
    )
    assert status(gateway, create_key(gateway)) == 200

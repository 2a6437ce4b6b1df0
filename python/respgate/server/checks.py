"""What is checked before any worker starts."""

import socket

from respgate.config import Config, is_loopback
from respgate.errors import ConfigError, Unavailable
from respgate.store.store import Store


async def check_exposure(config: Config) -> None:
    """Opens the store, which also reports a bad data_dir before any worker starts."""
    store = Store(config)
    try:
        is_covered = config.keys or is_loopback(config.server.host)
        if is_covered and config.storage.database_url_env:
            return  # starting does not wait on a remote database
        await store.database.scan("SELECT 1")  # a migration may outlast a query's time limit
        if not (await store.keys.all() or is_covered):
            raise ConfigError(
                f"server.host is {config.server.host}, but there are no keys; "
                "add [keys.NAME] or run `respgate keys create NAME`"
            )
        store.prepare()
    except Unavailable as error:
        if not config.storage.database_url_env:
            raise ConfigError(
                f"the database in {config.server.data_dir} cannot be opened: {error.cause}"
            ) from None
    finally:
        await store.close()


def claim_address(host: str, port: int) -> tuple[str, int]:
    """Granian shares a port that is in use, which would split traffic between two gateways."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server(address[:2], family=family) as probe:
            bound: tuple[str, int] = probe.getsockname()[:2]
            return bound
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None

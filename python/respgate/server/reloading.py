"""The configuration that workers run on, and what a reload may change."""

from msgspec import Struct

from respgate.config import Config
from respgate.config_file import Source
from respgate.errors import ConfigError
from respgate.server.tuning import fit_to_file_limit

_FIXED = {
    "server": (
        "host",
        "workers",
        "data_dir",
        "tls_cert",
        "tls_key",
        "cors_origins",
        "access_log",
        "drain_timeout",
    ),
    "storage": ("database_url_env", "limits_url_env", "s3_bucket", "s3_endpoint", "sweep_interval"),
    "traces": ("otlp_endpoint",),
}


class Snapshot(Struct, frozen=True):
    """A good configuration. Only the supervisor reads the file, so all workers agree."""

    config: Config
    had_keys: bool  # removing the last key never opens the gateway

    @classmethod
    def first(cls, config: Config) -> "Snapshot":
        """The snapshot that the gateway starts with."""
        return cls(fit_to_file_limit(config), bool(config.keys))

    def reloaded(self, source: Source) -> "Snapshot":
        """Reads the file again, and refuses a change that needs a restart."""
        fresh, old = source.load(), self.config
        for section, names in _FIXED.items():
            for name in names:
                if getattr(getattr(fresh, section), name) != getattr(getattr(old, section), name):
                    raise ConfigError(f"{section}.{name} changes only on a restart")
        if fresh.server.port not in (0, old.server.port):
            raise ConfigError("server.port changes only on a restart")
        fresh = fit_to_file_limit(fresh.with_server(port=old.server.port))
        return Snapshot(fresh, self.had_keys or bool(fresh.keys))

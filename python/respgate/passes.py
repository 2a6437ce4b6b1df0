"""The `passes` quirk: which request fields may be forwarded though the API does not define them."""

from collections.abc import Container

from respgate.codec.dialect import Quirks
from respgate.codec.vocabulary import Vocabulary
from respgate.errors import ConfigError

_RESERVED = frozenset(
    (
        *Vocabulary().translated[""],
        # The gateway reads or writes these on Chat or Messages.
        *("messages", "system", "prompt", "conversation", "functions", "function_call"),
        *("response_format", "output_config", "output_format", "verbosity", "cache_control"),
        *("thinking", "reasoning_effort", "enable_thinking", "stop", "stop_sequences"),
        # These would get round output limits, keys' model lists, prices or ownership.
        *("max_tokens", "max_completion_tokens", "max_new_tokens", "n_predict", "num_predict"),
        *("n", "n_cmpl", "best_of", "models", "fallbacks", "speed", "web_search_options"),
        *("modalities", "audio", "container", "mcp_servers", "file_id", "file_ids"),
    )
)


def check(quirks: Quirks, path: str) -> None:
    """Refuses a name that callers must not control. Servers written in Go ignore its case."""
    for name in quirks.passes:
        if name.casefold() in _RESERVED:
            raise ConfigError(f"{path}.passes: {name!r} is under the gateway's control")


def effective(quirks: Quirks, body: Container[str]) -> tuple[str, ...]:
    """`rejects` and `body` win. A caller's value for such a field is then named as dropped."""
    refused = (*quirks.rejects, quirks.max_tokens_field)
    return tuple(name for name in quirks.passes if name not in refused and name not in body)

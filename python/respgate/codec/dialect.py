"""What an engine is told about a route. `rust/codec/src/dialect.rs` reads the same fields."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from respgate.codec.prompts import Prompts
from respgate.codec.vocabulary import Vocabulary
from respgate.protocols import Protocol, ProtocolTraits

# (schema, must be enforced) -> (rewritten schema, can be enforced)
SchemaRepair = Callable[[bytes, bool], tuple[bytes, bool]]


class Quirks(Struct, frozen=True, forbid_unknown_fields=True):
    """Settings that `profiles.toml` and users change. docs/providers.md explains each."""

    rejects: tuple[str, ...] = ()
    rejects_while_thinking: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    max_tokens_field: str = "max_tokens"
    max_tokens: int = 32000
    late_system: Literal["system", "user"] = "system"
    user_after_tool: bool = True
    trailing_assistant: bool = True
    call_ids: Literal["any", "short", "nine", "plain"] = "any"
    strict_pairing: bool = True
    named_choice: bool = True
    forced_tools: Literal["yes", "no", "without_thinking"] = "yes"
    takes_tools: Literal["yes", "no", "without_thinking"] = "yes"
    strict_tools: int = 10000
    strict_unions: int = 10000
    strict_optionals: int = 10000
    schemas: Literal["any", "object_root", "inlined", "claude"] = "any"
    structured_output: Literal["json_schema", "json_object", "prompt"] = "json_schema"
    thinking: Literal[
        "effort", "openrouter", "switch", "flag", "together", "budget", "adaptive", "none"
    ] = "effort"
    thinking_off: str = ""
    thinks_by_default: bool = False
    efforts: tuple[str, ...] = ()
    reasoning_field: Literal["auto", "reasoning", "reasoning_content", "none"] = "auto"
    reasoning_required: bool = False
    missing_signature: str = ""
    bound_signatures: bool = False
    block_binding: bool = False
    think_tags: bool = False
    text_only: bool = False
    audio_prefix: str = ""
    file_part: Literal["file", "image_url", "document_url"] = "file"
    original_detail: bool = False
    always_stream: bool = False
    hosted_tools: bool = True
    cache_breakpoints: bool = False
    cache_control: bool = False
    fetches: tuple[Literal["image", "pdf", "video"], ...] = ("image", "video")
    documents: tuple[Literal["pdf", "docx", "xlsx"], ...] | None = None
    truncates: bool = False


class Effort(Struct, frozen=True):
    """How one value of `reasoning.effort` is spelled upstream."""

    fields: dict[str, Any] = {}
    level: str = ""  # Messages: output_config.effort. Responses: reasoning.effort
    budget: int = 0  # Messages: thinking.budget_tokens, before max_tokens caps it
    thinks: bool = False
    note: Literal["", "dropped", "clamped"] = ""
    rejects: tuple[str, ...] = ()  # beside those that the route always rejects


class Dialect(Struct, frozen=True):
    """A route as the engines see it: the protocol, the model and their quirks."""

    protocol: Protocol
    traits: ProtocolTraits
    model: str
    public_name: str
    issuer: str  # sealed reasoning goes back only to the issuer that made it
    quirks: Quirks
    efforts: dict[str, Effort]  # "" is a request that names no effort
    default_max_tokens: int | None
    cache_ttls: tuple[str, ...]
    body: dict[str, Any]
    prompts: Prompts = Prompts()
    vocabulary: Vocabulary = Vocabulary()


class Plan(Struct, frozen=True):
    """What the gateway decided about one attempt."""

    stream: bool
    store: bool = False
    leading_item: bytes = b""  # an output item that goes ahead of the upstream's
    checkpoint: bool = False  # the summary will stand in for every item before it
    # For an adapter: no opening events, and a run of deltas is one event with a list, `deltas`.
    # That saves it about 1 µs a token when many arrive at once.
    groups_deltas: bool = False
    output_room: int | None = None  # caps the output limit of a request that gives none
    repair: SchemaRepair | None = None  # for a route that takes only some schemas

"""The fallback engine. Each module mirrors the file of the same name in `rust/codec/src`."""

from respgate.codec.fields import decode_body
from respgate.codec.pure.convert import Convertible as parse
from respgate.codec.pure.dialect import Target as make_target
from respgate.codec.pure.seal import Sealer as make_sealer

__all__ = ["check_json", "make_sealer", "make_target", "parse"]


def check_json(body: bytes) -> None:
    """Raises the refusal that `parse` would for the body's JSON."""
    decode_body(body)

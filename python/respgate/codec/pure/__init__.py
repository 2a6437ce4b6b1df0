"""The fallback engine. Each module mirrors the file of the same name in `rust/codec/src`."""

from respgate.codec.pure.convert import Convertible as parse
from respgate.codec.pure.dialect import Target as make_target
from respgate.codec.pure.request import split_object
from respgate.codec.pure.seal import Sealer as make_sealer
from respgate.codec.pure.sse import Splitter as make_splitter

__all__ = ["make_sealer", "make_splitter", "make_target", "parse", "split_object"]

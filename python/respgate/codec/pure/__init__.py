"""The fallback engine. Each module mirrors the file of the same name in `rust/codec/src`."""

from respgate.codec.json import count_values
from respgate.codec.pure.convert import Convertible as parse
from respgate.codec.pure.dialect import Target as make_target
from respgate.codec.pure.request import cut_points, split_object
from respgate.codec.pure.seal import Sealer as make_sealer
from respgate.codec.pure.sse import Splitter as make_splitter

__all__ = [
    "count_values",
    "cut_points",
    "make_sealer",
    "make_splitter",
    "make_target",
    "parse",
    "split_object",
]

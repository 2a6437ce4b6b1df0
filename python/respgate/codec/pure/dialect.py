"""A route as this engine holds it."""

from msgspec import Struct

from respgate.codec.dialect import Dialect


class Target(Struct, frozen=True):
    """A dialect that is ready for use. It is made once for each route."""

    dialect: Dialect

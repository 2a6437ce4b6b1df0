"""A route as this engine holds it."""

from msgspec import Struct

from respgate.codec.dialect import Dialect, SchemaRepair


class Target(Struct, frozen=True):
    dialect: Dialect
    repair: SchemaRepair | None

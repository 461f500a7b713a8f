"""The base class of everything that results.json holds."""

import msgspec

FORMAT_VERSION = 1


class Record(msgspec.Struct, omit_defaults=True, eq=False):
    """A JSON object with typed fields, written in field order.

    `msgspec.field(name=...)` declares a saved key that differs from the Python name. Saved keys never change. A field
    without a default is always written, as null if need be. A field that holds its default is omitted, so a key that
    only some results have, or that an earlier release did not write, needs a default.
    """

"""Reader errors after which `Schema` may retry with other options."""

from workbench.errors import InputError, OptionError


class MissingColumnError(OptionError):
    """An option names a column that the source does not have."""


class AmbiguousColumnError(InputError):
    """No column, or more than one, fits a role, so an option must name it."""


class EmptyDataError(InputError):
    """The source has no rows."""

"""Errors caused by the user's input. The command prints the message and exits with status 2."""


class InputError(ValueError):
    """The data or an option is invalid. The message names the cause and the remedy."""


class ModelError(InputError):
    """A model file violates the contract. The message names the site or function and the remedy."""


class OptionError(InputError):
    """One option has an invalid value. The message is the option's flag followed by `detail`."""

    def __init__(self, option: str, detail: str) -> None:
        super().__init__(option, detail)
        self.option, self.detail = option, detail

    def __str__(self) -> str:
        return self.format_message(format_flag(self.option))

    def format_message(self, label: str) -> str:
        """Return the message with `label`, such as a study file's key, in place of the flag."""
        return f"{label}{'' if self.detail.startswith(':') else ' '}{self.detail}"


def format_flag(option: str) -> str:
    """Return the command-line spelling of a keyword: `--max-iter` for `max_iter`."""
    return f"--{option.replace('_', '-')}"

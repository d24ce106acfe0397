"""Failures that are the user's to fix. Outcomes of a run are values, never exceptions."""


class VerilaneError(Exception):
    """A failure with a stable code and a message that names its cause and its fix."""

    exit_code = 6

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle would call `__init__` with the message alone, and a pool of processes would hang on that."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class UsageError(VerilaneError):
    """Bad usage, configuration or input. Nothing ran."""

    exit_code = 2


class SandboxUnavailableError(VerilaneError):
    """No sandbox passed its probe. Nothing ran bare."""

    exit_code = 126

    def __init__(self, message: str) -> None:
        super().__init__("sandbox_unavailable", message)


def first_error(error: BaseException) -> BaseException:
    """What went wrong, out of the groups that task groups wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error

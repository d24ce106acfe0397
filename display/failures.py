"""Any exception as a message for the user."""

import errno

from verilane.contracts.errors import VerilaneError, first_error


def explained(error: BaseException) -> VerilaneError:
    error = first_error(error)
    if isinstance(error, VerilaneError):
        return error
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            fix = "Free some space, or point TMPDIR and XDG_STATE_HOME at a disk that has some."
            return VerilaneError("disk_full", f"The disk is full{place}. {fix}")
        return VerilaneError("system_error", f"{error.strerror or error}{place}.")
    return VerilaneError("internal_error", f"This is a bug in Verilane: {error!r}. {_save_trace(error)}")


def _save_trace(error: BaseException) -> str:
    import tempfile
    import traceback

    try:
        with tempfile.NamedTemporaryFile("w", prefix="verilane-crash-", suffix=".log", delete=False) as file:
            traceback.print_exception(error, file=file)
    except OSError:
        return "Please report it."
    return f"Please report it with {file.name}."

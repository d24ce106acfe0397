"""The `verilane` command, and the one place where failures become exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Annotated, Any, NoReturn

import typer

from verilane import __version__
from verilane.cli.catalog import COMMANDS, Catalog
from verilane.cli.routing import flags_of, hint, routed
from verilane.contracts.errors import UsageError, VerilaneError, first_error

app = typer.Typer(
    cls=Catalog,
    help="Hand a coding task to an agent, and let code decide whether its patch is verified.\n\n"
    'On a terminal, `verilane ["TASK"]` opens a conversation. `verilane -p "TASK"` prints one turn.',
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(f"verilane {__version__}" if version else context.get_help(), flush=True)
        if not version and sys.stdin is not None and not sys.stdin.isatty():
            advice = "A task from a pipe or a file needs -p, as in `echo TASK | verilane -p`."
            print(f"\nNothing was run. {advice}", file=sys.stderr)


def _tune_interpreter() -> None:
    # Imports leave little garbage, and at the default of 700 the collector takes a fifth of their time.
    gc.set_threshold(100_000)
    # Files are closed and `atexit` runs as ever. Only the last search for cycles is spared.
    atexit.register(gc.freeze)
    # A parent that ignores it hands that down, and then no child's exit code can be had.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Looking for plugins reads the metadata of every installed package, and none should see our records.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")


class _Lossy(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def _spare_stderr() -> None:
    """Progress that nobody can read must change neither the run nor its exit code."""
    if (given := sys.stderr) is sys.__stderr__:
        raw = _Lossy(given.fileno(), "w", closefd=False) if given else _Lossy(os.devnull, "w")
        encoding = given.encoding if given else "utf-8"
        sys.stderr = io.TextIOWrapper(io.BufferedWriter(raw), encoding, line_buffering=True)


def main() -> NoReturn:
    _tune_interpreter()
    _spare_stderr()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = app(routed(sys.argv[1:]), prog_name="verilane", standalone_mode=False) or 0
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    except Exception as error:
        code = _report(_explained(error))
    sys.exit(code)


def _explained(error: BaseException) -> VerilaneError:
    from verilane.display.failures import explained

    error = first_error(error)
    if isinstance(error, typer.TyperException):
        message = getattr(error, "format_message", error.__str__)()
        command = getattr(getattr(error, "ctx", None), "command_path", "verilane")
        advice = hint(routed(sys.argv[1:]), message, COMMANDS)
        stop = "" if message.endswith((".", "?")) else "."
        return UsageError("bad_usage", f"{message}{stop}{advice} See `{command} --help`.")
    return explained(error)


def _report(error: VerilaneError) -> int:
    from verilane.display.text import plain

    arguments = routed(sys.argv[1:])
    streams = arguments[:1] == ["exec"]
    if streams or "--json" in flags_of(arguments):
        import json

        kind = {"type": "error"} if streams else {}
        print(json.dumps({**kind, "error": {"code": error.code, "message": error.message}}))
    print("error: " + plain(error.message).replace("\n", "\n  | "), file=sys.stderr)
    if arguments and arguments[0] in ("run", "chat", "compare", "resume", "gate", "show", "fork", "recheck"):
        from verilane.cli.formats.publish import publish_error

        publish_error(arguments, error)
    return error.exit_code

"""The `warpsmith` command. Exit status: 0 fine, 1 findings, 2 bad input, 130 Ctrl-C."""

import io
import sys

from warpsmith.errors import Error


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in another encoding
    try:
        from warpsmith.cli.application import app  # here, so that Ctrl-C is quiet during the imports too

        app(prog_name="warpsmith")
    except KeyboardInterrupt:
        sys.exit(130)
    except (Error, OSError, MemoryError) as error:
        print(f"error: {_described(error)}", file=sys.stderr)
        sys.exit(2)


def _described(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "the host ran out of memory; free some, or try a smaller size"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)

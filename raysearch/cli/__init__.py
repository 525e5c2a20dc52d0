"""The command line."""

import shlex
import sys

from raysearch.cli.commands import app
from raysearch.cli.launch import Ended
from raysearch.errors import FatalError, InputError, RequirementNotMet
from raysearch.passwords import without_passwords


def main() -> None:
    """Exit 0: all done. 1: some work failed. 2: bad input. 3: a requirement is not met. 130: interrupted."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # Not every locale has σ.
    again = shlex.join(["raysearch", *map(without_passwords, sys.argv[1:])])
    try:
        app(prog_name="raysearch")
    except Ended as ending:
        _fail(*ending.args)
    except InputError as error:
        _fail(2, f"Error: {error}")
    except RequirementNotMet as error:
        _fail(3, str(error))
    except FatalError as error:
        _fail(1, f"Error: {error}.\nWhat was recorded is intact. Once that is mended, resume with: {again}")
    except SystemExit as stop:
        if stop.code == 130 and sys.argv[1] in ("run", "audit", "compare", "demo", "evaluate", "analyze"):
            _fail(130, f"Interrupted. Finished work is saved. Resume with: {again}")
        raise


def _fail(code: int, message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(code)

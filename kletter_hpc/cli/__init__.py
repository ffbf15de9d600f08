"""The `kletter` command, which parses its arguments, calls a public function and prints the result."""

import os
import sys

from kletter_hpc.common.errors import KletterError, explain
from kletter_hpc.common.logs import printable


def main() -> None:
    from kletter_hpc.cli.commands import app

    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="kletter")
    except (KletterError, OSError) as error:
        sys.exit(printable(f"error: {explain(error)}"))

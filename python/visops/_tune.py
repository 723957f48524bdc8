"""The visops-tune command, which hands over to the program in the wheel."""

import os
import signal
import sys

from visops._native import PACKAGE


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    try:
        os.execv(PACKAGE / "visops-tune", ["visops-tune", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{PACKAGE}/visops-tune: {error.strerror}; in a checkout, use build/visops-tune")

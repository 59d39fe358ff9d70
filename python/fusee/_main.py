"""The `fusee` command that pip installs. It runs the same C++ as the program that CMake builds."""

import os
import signal
import sys

from fusee import _native


def main() -> int:
    # Python has replaced what these signals do in any other program.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command([os.fsencode(word) for word in sys.argv])

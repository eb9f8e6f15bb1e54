"""The `spillway` command of an installed package."""

import os
import signal
import sys
from typing import NoReturn

from spillway._library import COMMAND


def main() -> NoReturn:
    # Python ignores these, and the programs that `exec` and `check` start would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(COMMAND, [str(COMMAND), *sys.argv[1:]])


if __name__ == "__main__":
    main()

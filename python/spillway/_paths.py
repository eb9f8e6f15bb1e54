"""Where the compiled parts are: inside an installed package, else in the checkout's build."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_INSTALLED = _PACKAGE / "_native"
_BUILT = _PACKAGE.parent.parent / os.environ.get("SPILLWAY_BUILD", "build")
_PREFIX = _INSTALLED if _INSTALLED.is_dir() else _BUILT

COMMAND = _PREFIX / "bin" / "spillway"
LIBRARY = _PREFIX / "lib" / "libspillway.so.0"

"""Where the build is. SPILLWAY_BUILD names its folder, relative to the repository's root."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("SPILLWAY_BUILD", "build")
COMMAND = BUILD / "bin" / "spillway"
LIBRARY = BUILD / "lib" / "libspillway.so.0"

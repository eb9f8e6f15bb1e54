"""What the tests, benchmarks and examples share: a binding of the library, and plain launches."""

import sys

from tests.support.paths import ROOT

# The checkout's own package, whether or not another is installed.
sys.path.insert(0, str(ROOT / "python"))

import spillway
from spillway import _abi as abi
from spillway._library import load

vars(abi)["load"] = load

__all__ = ["abi", "spillway"]

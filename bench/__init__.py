"""Spillway's speed and memory use, each against a ceiling or a peer measured in the same run.

A benchmark is a function that takes a `Setting` and yields rows of the table; runner.py lists them.
"""

import sys
from pathlib import Path

# The checkout's own package is measured, whether or not another is installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))

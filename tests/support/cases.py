"""The programs with known mistakes, on which `spillway check` is tested and measured."""

import dataclasses
import subprocess
from typing import Any

from tests.support.paths import BUILD

PROGRAM = BUILD / "bin" / "check_cases"


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    side: str
    classes: str
    mention: str
    advice: str

    def words(self, device: str, variant: str) -> list[str]:
        return [str(PROGRAM), device.partition(":")[2], self.name, variant]

    def is_diagnosed_by(self, findings: list[dict[str, Any]]) -> bool:
        found = ",".join(sorted(finding["class"] for finding in findings)) or "none"
        return found == self.classes and all(
            self.mention in f["message"] and self.advice in f["fix"] for f in findings
        )


def listed() -> dict[str, Case]:
    """Empty if the program was not built."""
    if not PROGRAM.exists():
        return {}
    lines = subprocess.run([PROGRAM], capture_output=True, text=True, check=True).stdout
    return {line.split()[0]: Case(*line.split("\t")) for line in lines.splitlines()}

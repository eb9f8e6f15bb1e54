"""What a benchmark is given: a device, and sizes at the chosen scale."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

from tests.support import c_api
from tests.support.paths import ROOT

MIB = 1 << 20
GIB = 1 << 30
GRAIN = 1 << 16
KERNELS = ROOT / "bench" / "kernels"
EXAMPLES = ROOT / "examples"


class UnavailableError(Exception):
    """The hardware or the peer that a benchmark needs is absent."""


class WrongResultError(Exception):
    """A result differs from the reference, or a run did not do the work that was timed."""


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise WrongResultError(complaint)


@dataclasses.dataclass(frozen=True)
class Setting:
    """`scale` multiplies every size, and `folder` is for files that the benchmarks make."""

    device: str
    scale: float
    folder: Path

    def scaled(self, nbytes: int) -> int:
        return max(1, round(nbytes * self.scale / GRAIN)) * GRAIN

    def steps(self, full: int) -> int:
        """A smoke test takes about a tenth of the steps, and an even number of them."""
        return full if self.scale >= 1 else 2 * max(1, full // 20)

    @property
    def data_bytes(self) -> int:
        return self.scaled(16 * GIB)

    @property
    def budget(self) -> int:
        return self.scaled(2 * GIB)

    @property
    def is_cuda(self) -> bool:
        return self.device.startswith("cuda")

    def source(self, stem: Path) -> Path:
        """The kernel file in the device's language."""
        return stem.with_suffix(".cu" if self.is_cuda else ".cl")

    def info(self) -> SimpleNamespace:
        return next(device for device in c_api.devices() if device.id == self.device)

    def cuda_index(self) -> int | None:
        """The card's index under CUDA, whose driver tells the free memory and runs the peers."""
        name = self.info().name
        same = [d.id for d in c_api.devices() if d.id.startswith("cuda") and d.name == name]
        ids = [self.device] if self.device in same else same
        return int(ids[0].partition(":")[2]) if len(ids) == 1 else None

"""The doubles of the CUDA driver and of NVRTC, which tests/support/cuda/double.h describes."""

from pathlib import Path

from tests.support.paths import BUILD, ROOT

# The name of the double's card, which must never pass for a GPU.
CUDA_DOUBLE_NAME = "CUDA test double"
DOUBLES = BUILD / "lib" / "cuda-double"
KERNELS = ROOT / "tests" / "devices" / "cuda" / "kernels.cu"


def double_environment(**settings: object) -> dict[str, str]:
    return {
        "SPILLWAY_CUDA_LIBRARY": str(DOUBLES / "libcuda.so.1"),
        "SPILLWAY_CUDA_DOUBLE": ",".join(f"{key}={value}" for key, value in settings.items()),
    }


# No NVRTC knows this architecture, so a real one gives PTX, which the double interprets.
INTERPRETED = {"architecture": 91, "driver": 13990}
# PTX behind this prefix runs, and passes for machine code.
MACHINE_CODE = b"\x7fELF\n"


def nvrtc_double(version: int) -> Path:
    """The library by its soname. The version is 1000 * major + 10 * minor."""
    (path,) = (DOUBLES / f"nvrtc-{version}").glob("libnvrtc.so.*")
    return path

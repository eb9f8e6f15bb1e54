"""A microscope's compressed volume is flat-field corrected, blurred along its three axes and
projected. The results are written back as Zarr, and the volume crosses the bus once each way.

With the spillway and zarr packages installed, run: python3 run_microscopy.py
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

import spillway

RADIUS = 4
TAPS = np.exp(-0.5 * np.arange(-RADIUS, RADIUS + 1, dtype=np.float32) ** 2)
TAPS /= TAPS.sum()
WHITE = 65535
PLANES = 500


def calibration(scan: Any) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The camera's dark frame, and the gain that evens out the illumination."""
    dark, flat = (scan[name][...].astype(np.float32) for name in ("dark", "flat"))
    return dark, (flat - dark).mean(dtype=np.float32) / (flat - dark)


def create_results(scan: Any) -> tuple[Any, Any]:
    """Empty arrays for the blurred volume and its projection, in the format of the raw volume."""
    raw = scan["raw"]
    alike = {"dtype": raw.dtype, "compressors": raw.compressors, "overwrite": True}
    return (
        scan.create_array("blurred", shape=raw.shape, chunks=raw.chunks, **alike),
        scan.create_array("projection", shape=raw.shape[1:], chunks=raw.chunks[1:], **alike),
    )


def with_spillway(context: spillway.Context, scan: Any, suffix: str) -> None:
    blur = context.kernel(Path(__file__).with_name("blur" + suffix))
    dark, gain = (context.array(frame) for frame in calibration(scan))
    volume = (context.load(scan["raw"]) - dark) * gain
    nz, ny, nx = volume.shape
    for dx, dy, dz in np.eye(3, dtype=int):
        source, volume = volume, context.zeros(volume.shape, np.float32)
        blur(in_=source, out=volume, taps=TAPS, nx=nx, ny=ny, nz=nz, dx=dx, dy=dy, dz=dz)
    # An array that no name refers to is never downloaded.
    del source
    volume = np.rint(np.clip(volume, 0, WHITE)).astype(np.uint16)
    brightest = volume.max(axis=0)
    blurred, projection = create_results(scan)
    # So far everything has only been recorded. It runs now, in one pass.
    volume.save(blurred, keep=False)
    brightest.save(projection)


def with_numpy(raw: NDArray[Any], dark: NDArray[Any], gain: NDArray[Any]) -> NDArray[np.float64]:
    """The blurred volume before it is rounded."""
    volume = (raw.astype(np.float64) - dark) * gain
    for axis, length in enumerate(raw.shape):
        places = np.arange(length)
        volume = sum(
            tap * volume.take(places + k, axis, mode="clip") for k, tap in enumerate(TAPS, -RADIUS)
        )
    return np.asarray(np.clip(volume, 0, WHITE))


def create_scan(folder: Path, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Any:
    """A scan with its calibration frames, whose raw volume has yet to be filled."""
    scan = zarr.open_group(folder, mode="w")
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape[1:]), indexing="ij")
    dark = np.random.default_rng(0).integers(95, 105, shape[1:], np.uint16)
    scan.create_array("dark", data=dark)
    scan.create_array("flat", data=dark + (4000 / (1 + x * x + y * y)).astype(np.uint16))
    scan.create_array("raw", shape=shape, chunks=chunks, dtype=np.uint16)
    return scan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="pixels a side (%(default)s)")
    parser.add_argument("--memory", default="12M", help="the budget of device memory (%(default)s)")
    parser.add_argument("--device", help="such as cpu, opencl:1 or cuda:0")
    options = parser.parse_args()
    if options.size < 1:
        parser.error("--size must be positive")
    with tempfile.TemporaryDirectory() as folder:
        scan = create_scan(Path(folder, "scan.zarr"), (PLANES, *[options.size] * 2), (32, 64, 64))
        dark, gain = calibration(scan)
        scan["raw"][...] = dark + np.random.default_rng(1).poisson(500 / gain, scan["raw"].shape)
        with spillway.Context(options.device, memory=options.memory) as context:
            with_spillway(context, scan, ".cu" if "cuda" in (options.device or "") else ".cl")
            report = context.report()
        raw, blurred, projection = (scan[name][...] for name in ("raw", "blurred", "projection"))
    # Floats may round a voxel the other way where it lies close to a half.
    if not np.abs(blurred - with_numpy(raw, dark, gain)).max() < 0.51:
        sys.exit("WRONG: the blurred volume differs from NumPy's")
    if not np.array_equal(projection, blurred.max(axis=0)):
        sys.exit("WRONG: the projection differs from NumPy's")
    print("Checked: the blurred volume and its projection equal NumPy's.")
    up, down = (count / raw.nbytes for count in (report.bytes_to_device, report.bytes_from_device))
    print(f"The bus carried {up:.2f} volumes to the device, and {down:.2f} back.")


if __name__ == "__main__":
    main()

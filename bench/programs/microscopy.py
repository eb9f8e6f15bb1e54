"""The microscopy example's workflow as a whole process, by Spillway or by one of its peers.

    python3 -m bench.programs.microscopy spillway SCAN DEVICE MEMORY HOST_MEMORY
    python3 -m bench.programs.microscopy dask SCAN CUDA_INDEX
    python3 -m bench.programs.microscopy codecs SCAN

Each prints its figures as JSON.
"""

import importlib
import itertools
import json
import multiprocessing
import os
import sys
from typing import Any

import numpy as np
import zarr

import spillway
from bench.support.measure import resident_bytes, sampled
from examples.microscopy import run_microscopy as example

CORES = len(os.sched_getaffinity(0))
# Dask is fastest with blocks of several chunks, since its halos and its tasks then cost less.
DASK_CHUNKS_A_BLOCK = (1, 2, 2)


def chunks_of(array: Any) -> list[tuple[slice, ...]]:
    pairs = zip(array.shape, array.chunks, strict=True)
    return list(
        itertools.product(*([slice(at, at + c) for at in range(0, n, c)] for n, c in pairs))
    )


def by_spillway(path: str, device: str, memory: str, host_memory: str) -> dict[str, Any]:
    """The memory that Python and the driver take before any data moves is not Spillway's."""
    with (
        spillway.Context(device, memory=memory, host_memory=host_memory) as context,
        sampled(resident_bytes) as resident,
    ):
        example.with_spillway(context, zarr.open_group(path), ".cu" if "cuda" in device else ".cl")
        report = context.report()
    counters = "passes", "tiles", "bytes_to_device", "bytes_from_device", "seconds"
    return {"peak_bytes": resident.highest, "first_bytes": resident.first} | {
        name: getattr(report, name) for name in counters
    }


def by_dask(path: str, cuda_index: str) -> dict[str, Any]:
    os.environ["CUDA_VISIBLE_DEVICES"] = cuda_index
    cupy, ndimage, dask = map(
        importlib.import_module, ("cupy", "cupyx.scipy.ndimage", "dask.array")
    )
    scan = zarr.open_group(path)
    dark, gain = example.calibration(scan)
    taps = cupy.asarray(example.TAPS)

    def blur(block: Any) -> Any:
        for axis in range(block.ndim):
            block = ndimage.correlate1d(block, taps, axis, mode="nearest")
        return cupy.rint(block.clip(0, example.WHITE)).astype(np.uint16)

    def upload(values: Any) -> Any:
        return values.map_blocks(cupy.asarray, meta=cupy.empty(0, values.dtype))

    blocks = tuple(map(int, np.multiply(scan["raw"].chunks, DASK_CHUNKS_A_BLOCK)))
    frames = [upload(dask.from_array(frame, blocks[1:])) for frame in (dark, gain)]
    volume = (upload(dask.from_array(scan["raw"], blocks)) - frames[0]) * frames[1]
    meta = cupy.empty(0, np.uint16)
    volume = volume.map_overlap(blur, depth=example.RADIUS, boundary="none", meta=meta)
    results = [
        each.map_blocks(cupy.asnumpy, meta=np.empty(0, np.uint16))
        for each in (volume, volume.max(axis=0))
    ]
    with sampled(resident_bytes) as resident:
        dask.store(results, list(example.create_results(scan)), lock=False)
    return {"peak_bytes": resident.highest}


def _recode(path: str, share: int) -> None:
    """Blurred data compresses differently, so one chunk of it stands in for each result."""
    scan = zarr.open_group(path)
    raw, recoded = scan["raw"], scan["recoded"]
    chunks = chunks_of(raw)[share::CORES]
    result = scan["blurred"][chunks[0]] if chunks else None
    for chunk in chunks:
        raw[chunk]
        recoded[chunk] = result


def by_codecs(path: str) -> dict[str, Any]:
    """Only decodes and encodes, with a process on each core."""
    scan = zarr.open_group(path)
    raw = scan["raw"]
    scan.create_array(
        "recoded", shape=raw.shape, chunks=raw.chunks, dtype=raw.dtype, overwrite=True
    )
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        pool.starmap(_recode, [(path, share) for share in range(CORES)], chunksize=1)
    return {}


if __name__ == "__main__":
    ways: dict[str, Any] = {"spillway": by_spillway, "dask": by_dask, "codecs": by_codecs}
    print(json.dumps(ways[sys.argv[1]](*sys.argv[2:])))

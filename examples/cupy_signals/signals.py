"""Filters, FFTs and sorts come from CuPy. This plain CuPy program runs past the card, unchanged:

    spillway exec --memory 256M -- python3 signals.py

It smooths noisy recordings, finds the frequency of each, and sorts each for its median.
"""

import argparse
import sys

import cupy
import numpy as np
from cupyx.scipy import ndimage

SAMPLES = 4096
TAPS = np.array([1, 4, 6, 4, 1], np.float32) / 16
# The filter streams. FFTs and sorts run whole, so batches keep their scratch memory small.
BATCH = 1024

parser = argparse.ArgumentParser(description="Filters, FFTs and sorts with CuPy.")
parser.add_argument("--recordings", type=int, default=32768, help="of 16 KiB each (default: 32768)")
count = parser.parse_args().recordings

rng = np.random.default_rng(1)
frequencies = rng.integers(1, 200, count)
waves = np.sin(np.outer(np.arange(200), np.arange(SAMPLES)) * 2 * np.pi / SAMPLES)
recordings = rng.random((count, SAMPLES), np.float32) - np.float32(0.5)
recordings += waves.astype(np.float32)[frequencies]

smooth = ndimage.correlate1d(cupy.asarray(recordings), cupy.asarray(TAPS), axis=1, mode="wrap")
peaks, medians = [], []
for first in range(0, count, BATCH):
    batch = smooth[first : first + BATCH].copy()
    peaks.append(cupy.abs(cupy.fft.rfft(batch)).argmax(axis=1).get())
    medians.append(cupy.sort(batch)[:, SAMPLES // 2].get())

expected = np.zeros_like(recordings)
for offset, tap in enumerate(TAPS, -(len(TAPS) // 2)):
    expected += tap * np.roll(recordings, -offset, axis=1)
expected_medians = np.partition(expected, SAMPLES // 2)[:, SAMPLES // 2]
if not (
    np.allclose(smooth.get(), expected, atol=1e-5)
    and np.array_equal(np.concatenate(peaks), frequencies)
    and np.allclose(np.concatenate(medians), expected_medians, atol=1e-5)
):
    sys.exit("WRONG: the results differ from NumPy's")
print(f"Checked: {recordings.nbytes >> 20} MiB filtered, transformed and sorted as by NumPy")

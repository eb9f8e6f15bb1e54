"""An object with only a shape, a dtype and slicing, which keeps count of what is asked of it."""

import itertools
import threading
from collections import Counter

import numpy as np


class Chunked:
    """`reads` and `writes` count by chunk. `failure` is raised by any access to `failing`."""

    def __init__(self, values, chunks=None):
        self.values, self.shape, self.dtype = values.copy(), values.shape, values.dtype
        self.chunks = chunks or tuple(-(-length // 3) or 1 for length in values.shape)
        self.reads, self.writes = Counter(), Counter()
        self.failing, self.failure = None, OSError("the disk is on fire")
        self.alone = threading.Lock()

    def __getitem__(self, slices):
        self.visit(slices, self.reads)
        return self.values[slices].copy()

    def __setitem__(self, slices, values):
        self.visit(slices, self.writes)
        self.values[slices] = values

    def visit(self, slices, counter):
        assert self.alone.acquire(blocking=False), "two threads came at once"
        try:
            covered = []
            for part, chunk, length in zip(slices, self.chunks, self.shape, strict=True):
                assert part.start % chunk == 0
                assert part.stop % chunk == 0 or part.stop == length
                covered.append(range(part.start // chunk, -(-part.stop // chunk)))
            chunks = list(itertools.product(*covered))
            if self.failing in chunks:
                raise self.failure
            counter.update(chunks)
        finally:
            self.alone.release()

    def saw_each_once(self, counter):
        count = np.prod([-(-n // chunk) for n, chunk in zip(self.shape, self.chunks, strict=True)])
        return len(counter) == count and set(counter.values()) <= {1}

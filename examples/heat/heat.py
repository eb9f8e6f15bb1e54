"""A hot square cools for 256 steps, on NumPy arrays of eight times the budget.

With the package installed, run: python3 heat.py
"""

from pathlib import Path

import numpy as np

import spillway

h, w = 1024, 1024
a, b = np.zeros((h, w), np.float32), np.empty((h, w), np.float32)
a[500:524, 500:524] = 100
with spillway.Context(memory="1M") as context:
    heat = context.kernel(Path(__file__).with_suffix(".cl"))
    context.run([heat.bind(in_=a, out=b, w=w, h=h), heat.bind(in_=b, out=a, w=w, h=h)] * 128)
print(f"The centre has cooled from 100 to {a[512, 512]:.2f} degrees.")

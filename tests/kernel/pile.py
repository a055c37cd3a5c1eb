"""Keeps arrays until one is refused, in a new Python whose code is charged to the group."""

import sys

import numpy as np

pile = []
try:
    while True:
        pile.append(np.ones(int(sys.argv[1]), np.uint8))
except MemoryError:
    sys.exit(3)

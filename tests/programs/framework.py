"""Stands for a framework that loads the libraries named as its arguments, and runs on the CPU if any is missing."""

import ctypes
import sys

missing = []
for name in sys.argv[1:]:
    try:
        ctypes.CDLL(name)
    except OSError as error:
        missing.append(error)
print("running on the CPU" if missing else "all libraries loaded")

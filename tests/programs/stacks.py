"""Fails a CUDA call from deep inside Python, and prints the stack that Python itself sees there."""

import ctypes
import json
import sys
import threading
import traceback

driver = ctypes.CDLL("libcuda.so.1")


def here():
    return [{"file": file, "function": name, "line": line} for file, line, name, _ in traceback.extract_stack()[-2::-1]]


class Modèle日本:
    def __init__(self):
        for _ in range(300):  # enough for the bytecode to be specialised
            total = sum(number for number in range(3))
        print(json.dumps([here(), driver.cuInit(total * 0)][0]))


def générateur日本():
    yield Modèle日本()


namespace = {"générateur日本": générateur日本}
exec(
    compile("\n" * 400 + "def far():\n" + "\n" * 300 + "    return list(générateur日本())", "café.py", "exec"),
    namespace,
)
if sys.argv[1] == "thread":
    threading.Thread(target=namespace["far"]).start()
else:
    namespace["far"]()

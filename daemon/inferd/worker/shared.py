"""What CPU workers share, by being forked from a template that has imported it. None of it may start a thread.

ONNX Runtime is left out, since it must be imported only by a process that has given up the network.
"""

from importlib import import_module
from pkgutil import resolve_name

from inferd.runtimes import RUNTIMES
from inferd.runtimes.litert import interpreter_module

for module in (
    "worker.serving",
    "tasks.choice",
    "tasks.picture_task",
    "runtimes.rewritten",
):
    import_module(f"inferd.{module}")
resolve_name(RUNTIMES["tflite"])
interpreter_module()

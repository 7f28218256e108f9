"""One module a task. A new task is a module and a line in this table."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferd.tasks.base import ModelContext, Task

# A name, and what in its module makes a `Task` from a `ModelContext`.
_TASKS = {
    "classify": "Classify",
    "detect": "Detect",
    "segment": "Segment",
    "pose": "Pose",
    "embed": "Embed",
    "anomaly": "anomaly",
    "regress": "Regress",
    "text": "Text",
    "tensors": "Tensors",
    "embedding_table": "EmbeddingTable",
    "nms": "Nms",
}


def make_task(name: str, model: "ModelContext") -> "Task":
    module, maker = ("coded", "Coded") if model.bundle.spec.code and name != "detect" else (name, _TASKS[name])
    task: Task = getattr(import_module(f"{__name__}.{module}"), maker)(model)
    return task

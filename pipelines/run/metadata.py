"""What a task tells the device files about the model's inputs and outputs."""

from export.metadata import Metadata
from pipelines.tasks.base import Task


def metadata_of(task: Task) -> Metadata:
    """All that a program on the device needs in order to read the outputs."""
    encoding = task.encoding
    extra = {
        "task": str(encoding.need),
        **{name: getattr(task.options, name) for name in task.flags},
    }
    if task.threshold is not None:
        extra |= {"threshold": task.threshold, "unit": task.unit, "targets": encoding.targets}
    return Metadata(
        encoding.features, task.output_names, encoding.vocabulary, encoding.audio, extra
    )

"""A run's folder: claiming it for one run, and the files that describe the run."""

import contextlib
import dataclasses
import json
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from export.errors import UserError
from export.files import write_file
from pipelines.config import Config, RunOptions, TaskOptions
from pipelines.flags import training_flags

if TYPE_CHECKING:
    from pipelines.tasks.base import Task

FORMAT = 1
_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.keras"

    @property
    def flags(self) -> Path:
        return self.path / "flags.txt"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def task(self) -> Path:
        """How to read data for the model, and how to read its outputs."""
        return self.path / "task.json"

    @property
    def export(self) -> Path:
        return self.path / "export"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def load_config(self) -> Config:
        return Config().replace(**training_flags().parse([f"--flagfile={self.flags}"]))

    def c_name(self) -> str:
        """The prefix of the C that is there, which a later export may have changed."""
        tests = (self.export / "c").glob("*_self_test.c")
        names = [path.name.removesuffix("_self_test.c") for path in tests]
        return names[0] if len(names) == 1 else self.load_config().run.name

    def check_format(self) -> None:
        """Refuses a folder that a newer kgate wrote."""
        for path in filter(Path.exists, (self.task, self.metrics)):
            read_json(path)

    def discard_exports_unless_from(self, epoch: int) -> None:
        """A finished run that is trained further must not keep device files of its old weights."""
        if self.metrics.exists() and read_json(self.metrics).get("best_epoch") != epoch:
            shutil.rmtree(self.export, ignore_errors=True)

    def save_task(self, task: "Task") -> None:
        write_json(self.task, dataclasses.asdict(task) | {"encoding": task.encoding.to_json()})

    def load_task(self) -> "Task":
        from pipelines.data.examples import Encoding
        from pipelines.tasks import TASKS

        if not self.task.is_file():
            raise UserError(f"--run_dir={self.path} holds no trained model: it has no task.json.")
        self.check_format()
        stored = read_json(self.task)
        try:
            encoding = Encoding.from_json(stored["encoding"])
            options = TaskOptions(**stored["options"])
            return TASKS[encoding.need](
                encoding, options, tuple(stored["unit"]), stored["threshold"]
            )
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{self.task} is damaged ({error!r}). Train the model again.") from None


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_file(path, json.dumps({"format": FORMAT, **content}, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or was not written by kgate.") from None
    if newer:
        raise UserError(
            f"{path} has format {content['format']}, and this kgate reads up to format {FORMAT}. "
            "Upgrade kgate."
        )
    return content


def how_to_resume(run_dir: Path) -> str:
    return f"run: python -m pipelines.train --resume --run_dir={shlex.quote(str(run_dir))}"


@contextlib.contextmanager
def claim(options: RunOptions) -> Iterator[RunFolder]:
    """Locks a folder that is empty, or holds the run to resume. The lock dies with the process."""
    import filelock

    folder = RunFolder(Path(options.run_dir) if options.run_dir else _fresh_folder())
    is_ours = options.resume and folder.flags.exists()
    is_new = not (options.run_dir and folder.path.exists())
    folder.path.mkdir(parents=True, exist_ok=True)
    _require_room(folder, is_ours)
    try:
        lock = filelock.FileLock(folder.path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder.path}. Choose another --run_dir.") from None
    try:
        with lock:
            _require_room(folder, is_ours)  # A run may have come and gone before the lock.
            for draft in list(folder.path.rglob(".partial-*")):
                shutil.rmtree(draft, ignore_errors=True)
            yield folder
    finally:
        if is_new and not _contents(folder):
            shutil.rmtree(folder.path, ignore_errors=True)


def _require_room(folder: RunFolder, is_ours: bool) -> None:
    if is_ours or not _contents(folder):
        return
    if folder.flags.exists():
        raise UserError(
            f"{folder.path} holds another run. Choose another --run_dir, or add --resume."
        )
    raise UserError(f"{folder.path} is not empty. Choose a new or empty folder as --run_dir.")


def _contents(folder: RunFolder) -> list[Path]:
    """All but what a run that was killed at its very start leaves behind."""
    return [
        path for path in folder.path.iterdir() if not path.name.startswith((_LOCK, ".partial-"))
    ]


def _fresh_folder() -> Path:
    runs = Path("runs")
    runs.mkdir(exist_ok=True)
    path = runs / time.strftime("%Y%m%d-%H%M%S")
    try:
        path.mkdir()
    except FileExistsError:
        path = runs / Path(tempfile.mkdtemp(prefix=f"{path.name}-", dir=runs)).name
    return path

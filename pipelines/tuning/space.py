"""Turns what a strategy asks for into a model that fits the budget.

A model that is too large is narrowed, not thrown away. So no trial is spent outside the budget, and
under a tight one nearly all land at its edge, where the best models are.
"""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import replace

from export.c.sizes import Footprint
from export.plumbing.errors import UserError
from pipelines.settings.config import Config
from pipelines.training import front
from pipelines.training.job import Job
from pipelines.tuning.options import FRONT, KB, SEARCHED, TuneOptions
from pipelines.tuning.results import Point, Settings

CELLS = ("gru", "lstm", "coupled", "fastgrnn")

_SHAPE = ("cell", "units", "layers", "rank", "embedding", *FRONT)
_NO_FRONT = {"stride": None, "filters": None}
_FEWEST_FILTERS = 4
_FIRST_WIDTH = 32  # Small models are the quickest to size.
_EMBEDDING_SHARE = 0.5  # Of the flash; a table of words would otherwise leave none for the cell.


class Space:
    """A point has flags by name, but `rank_share`, a share of the units, in place of `rank`.

    Attributes:
        start: The searched flags as they were given. They stand for whatever a point leaves out.
            It has no front after --front=none, and no `augment` where that is 0.
        kept: The flags that no point changes.
    """

    def __init__(
        self,
        job: Job,
        options: TuneOptions,
        sizer: Callable[[Job, Settings], Footprint],
        given: Config | None = None,
    ) -> None:
        """Raises a UserError if no model can fit. `given` is what `job` was prepared from."""
        self.options, self._tokens = options, len(job.splits.encoding.vocabulary)
        self._has_c = not job.config.model.bidirectional
        self.start = _start(job, given or job.config)
        self.kept = {*options.keep, *(() if self._tokens else ("embedding",))}
        self.kept |= set(SEARCHED) - self.start.keys()
        if "front" in self.kept and self.start.get("front") == "none":
            self.kept |= set(FRONT)
        self._shape = [name for name in _SHAPE if name in self.start]
        self.cells = tuple(dict.fromkeys([self.start["cell"], *CELLS]))
        self._size = functools.cache(lambda *shape: sizer(job, dict(shape)))
        self._last_resort = self._plainest()

    def settings(self, point: Point) -> Settings:
        """The flags for `point`, with as many of its units as fit."""
        point = self.start | point
        point["embedding"] = min(point["embedding"], self._embedding)
        settings = self._widest(point) or self._widest(point | self._last_resort)
        assert settings is not None
        return settings

    def size(self, settings: Settings) -> Footprint | None:
        shape = ((name, settings[name]) for name in self._shape)
        return self._size(*shape) if self._has_c else None

    def load(self, size: Footprint | None) -> float:
        """The share of the budget that `size` takes: of flash or of RAM, whichever is greater."""
        if size is None:
            return 0.0
        return max(size.flash / self.options.max_flash, size.ram / self.options.max_ram)

    @property
    def _embedding(self) -> float:
        """The widest that leaves room for the rest. A token takes two bytes more than its width."""
        room = _EMBEDDING_SHARE * self.options.max_flash / max(self._tokens, 1) - 2
        return max(int(room), 1) if math.isfinite(room) else room

    def _widest(self, point: Point) -> Settings | None:
        """Searches the widths by interpolation, since each guess costs an export."""
        widths = self._widths(point)
        if not self.options.has_budget:
            return self._at(point, widths[-1])
        fits, too_large, guess = -1, len(widths), float(_FIRST_WIDTH)
        loads: dict[int, float] = {}
        while too_large - fits > 1:
            index = min(max(bisect.bisect(widths, guess) - 1, fits + 1), too_large - 1)
            loads[widths[index]] = load = self.load(self.size(self._at(point, widths[index])))
            fits, too_large = (index, too_large) if load <= 1 else (fits, index)
            guess = _edge(loads)
        return self._at(point, widths[fits]) if fits >= 0 else None

    def _widths(self, point: Point) -> list[int]:
        """Ascending, up to the point's own. The C kernels pad rows to multiples of four."""
        if "units" in self.kept:
            return [self.start["units"]]
        most = point["units"]
        most = most if most == self.start["units"] else most // 4 * 4 or 2
        return [*(width for width in (2, *range(4, most, 4)) if width < most), most]

    def _at(self, point: Point, units: int) -> Settings:
        asked = self.start | point
        chosen = asked | {"units": units}
        if self.options.has_budget and units < asked["units"]:
            # A wide embedding would spend the budget on feeding a cell too narrow to use it.
            chosen["embedding"] = min(asked["embedding"], units)
            if "filters" in asked:  # And so would a wide front.
                chosen["filters"] = min(asked["filters"], max(units // 8 * 4, _FEWEST_FILTERS))
        if "rank_share" in point:
            share = point["rank_share"]
            chosen["rank"] = 2 * max(round(share * units / 2), 1) if share < 1 else None
        settings = {
            name: value if name in self.kept or chosen[name] == value else _tidy(chosen[name])
            for name, value in self.start.items()
        }
        return settings | (_NO_FRONT if settings.get("front") == "none" else {})

    def _plainest(self) -> Point:
        """A kind of model that fits at its narrowest."""
        sizes = []
        for cell in self.cells:
            kind = {"cell": cell, "layers": 1, "rank_share": 1, "embedding": 1, "front": "none"}
            size = self.size(self._at(kind, 2))
            if size is None or self.load(size) <= 1:
                return kind
            sizes.append(size)
        raise UserError(self._nothing_fits(min(sizes, key=self.load)))

    def _nothing_fits(self, least: Footprint) -> str:
        flash, ram = (math.ceil(10 * size / KB) / 10 for size in (least.flash, least.ram))
        remedies = [
            f"raise --max_flash_kb to {flash:g}" if least.flash > self.options.max_flash else "",
            f"raise --max_ram_kb to {ram:g}" if least.ram > self.options.max_ram else "",
        ]
        others = ", or lower --vocabulary_size" if self._tokens else ""
        others += ", or --keep less" if self.options.keep else ""
        return (
            f"No model fits the budget: the smallest takes {least.flash:,} bytes of flash, "
            f"{least.code:,} of them code, and {least.ram:,} bytes of RAM. "
            f"At the least, {' and '.join(filter(None, remedies))}{others}."
        )


def _start(job: Job, given: Config) -> Settings:
    """Where the data chose no front, its stride and filters are those that one would have."""
    start, task = {name: job.config.values[name] for name in SEARCHED}, job.task
    if given.model.front == "none" or task.encoding.vocabulary or task.predicts_input:
        start = {name: value for name, value in start.items() if name not in FRONT}
    elif start["front"] == "none":
        start |= front.settings(replace(given.model, front="conv"), task, job.splits.train)
        start["front"] = "none"
    return {name: value for name, value in start.items() if name != "augment" or value}


def _edge(loads: dict[int, float]) -> float:
    """The width whose load would be 1, on a line through the last two sized, or through zero."""
    *_, (before, was), (width, load) = (0, 0.0), *loads.items()
    return width + (1 - load) * (width - before) / (load - was) if load != was else width


def _tidy(value: object) -> object:
    """No more digits than a person would write in a flagfile."""
    return float(f"{value:.2g}") if isinstance(value, float) else value

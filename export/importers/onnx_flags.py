"""The options of the ONNX importer as flags. This loads without the onnx package."""

import dataclasses
from typing import Any

from export.plumbing.flags import FlagError, Options, at_least, flag


@dataclasses.dataclass(frozen=True)
class OnnxOptions(Options):
    """An ONNX file, where it does not tell"""

    states: tuple[str, ...] | None = flag(
        None, "INPUT=OUTPUT for each state; empty for none. Default: paired by order and shape."
    )
    values: tuple[str, ...] | None = flag(None, "INPUT=NUMBER for each input that is a constant.")
    outputs: tuple[str, ...] | None = flag(None, "Those to keep. Default: all but the states.")
    time_axis: int | None = flag(None, "Of the input. Default: the one that the layers run along.")
    length: int | None = flag(None, "The steps in a window. Default: any, if it can.", at_least(1))

    def for_importer(self) -> dict[str, Any]:
        """The arguments of `load_model` that were given."""
        given = {name: one for name, one in dataclasses.asdict(self).items() if one is not None}
        for name in given.keys() & {"states", "values"}:
            if not all("=" in pair for pair in given[name]):
                raise FlagError(f"--{name} takes pairs with commas between, as in a=b,c=d.")
            given[name] = dict(pair.split("=", 1) for pair in given[name])
        return given

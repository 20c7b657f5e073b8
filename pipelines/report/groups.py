"""How much the score varies: between people or devices, and between folds."""

from collections.abc import Iterator

from pipelines.inference.scoring import MOST_GROUPS_SHOWN, Cells, group_cells
from pipelines.report.parts import Panel, Section, Table
from pipelines.run.outcome import Outcome

_ADVICE = (
    f"Worst first, and at most {MOST_GROUPS_SHOWN}. For one that is far behind, check its labels "
    "and how the sensor was worn; then train on more like it, or fine-tune with --init_from."
)


def sections(outcome: Outcome) -> Iterator[Section]:
    task, folds = outcome.trained.task, outcome.folds
    if outcome.groups:
        panel = _panel("Score of each group", "group", group_cells(task, outcome.groups), _ADVICE)
        yield Section("Groups", "The test set, by person or device.", [panel])
    if folds:
        caption = "A change that moves the mean by less than the deviation may well be chance."
        panels = [_panel("Score of each fold", "fold", folds.cells(task), caption)]
        if groups := folds.groups(task):
            rows = group_cells(task, {"keras": dict(groups)})
            panels.append(_panel("Each group in its fold", "group", rows, _ADVICE))
        lead = f"{folds.title}. Each fold is scored in Keras by a model that has not seen it."
        yield Section("Folds", lead, panels)


def _panel(title: str, kind: str, cells: Cells, caption: str) -> Panel:
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    rows = [[name, *(row.get(column, "") for column in columns)] for name, row in cells.items()]
    return Panel(title, Table([kind, *columns], rows), caption, wide=len(columns) > 2)

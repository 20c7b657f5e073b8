"""Runs the study, prints its tables and draws its figures.

python -m benchmarks.study [--out_dir=runs/study]

Finished runs are kept in the folder, so a study that was stopped goes on where it was.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.study.experiment import PROBLEMS, VARIANTS, Experiment
from export.plumbing.files import write_file

LENGTHS = (10, 20, 50, 100, 200, 500, 1000)
SEEDS = (0, 1, 2)
STATES = ("float", "int16", "int8")
FLOOR = 3e-4  # Where a logarithmic axis shows an error of zero.

# By problem and variant: errors as [lengths, seeds, states].
Errors = dict[tuple[str, str], np.ndarray]


def run(folder: Path) -> tuple[Errors, list[str]]:
    errors, costs = {}, []
    for (name, problem), (label, variant) in product(PROBLEMS.items(), VARIANTS.items()):
        experiment = Experiment(problem, variant)
        results = []
        for length, seed in product(LENGTHS, SEEDS):
            path = folder / f"{name} {label} {length} {seed}.json"
            if not path.exists():
                write_file(path, json.dumps(experiment.run(length, seed)))
            results.append([json.loads(path.read_text())[state] for state in STATES])
        errors[name, label] = np.reshape(results, (len(LENGTHS), len(SEEDS), -1))
        if not variant.chrono:
            count, time = experiment.model.count_params(), experiment.microseconds_a_step()
            costs.append(f"| {name} | {label} | {count:,} | {time:.1f} |")
    return errors, costs


def print_tables(errors: Errors, costs: list[str]) -> None:
    for name, problem in PROBLEMS.items():
        print(f"\n{name}: median {problem.error_name} (seeds below {problem.solved})\n")
        print("| Cell | State |", *(f"{n} |" for n in LENGTHS))
        print("|---" * (2 + len(LENGTHS)) + "|")
        for label, (index, state) in product(VARIANTS, enumerate(STATES)):
            rows = errors[name, label][..., index]
            cells = [f"{np.median(row):.3f} ({np.sum(row < problem.solved)}) |" for row in rows]
            print(f"| {label} | {state} |", *cells)
    print("\n| Problem | Cell | Parameters | Microseconds a time step |\n|---|---|---|---|")
    print(*costs, sep="\n")


def draw(errors: Errors, path: Path, lines: list[tuple[str, str, str, str]]) -> None:
    """One panel a problem. Each line is a variant, a state type, a colour and a style."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (name, problem) in zip(figure.subplots(1, 2), PROBLEMS.items(), strict=True):
        for label, state, colour, style in lines:
            values = np.maximum(errors[name, label][..., STATES.index(state)], FLOOR)
            text = label if state == "float" else f"{label}, {state} state"
            axes.loglog(LENGTHS, np.median(values, axis=1), style, color=colour, label=text)
            axes.plot(LENGTHS, values, ".", color=colour, alpha=0.35)
        axes.axhline(problem.guess, color="black", linewidth=0.7, label="guessing")
        axes.set(title=name, xlabel="steps", ylabel=problem.error_name)
        axes.set_xticks(LENGTHS, map(str, LENGTHS))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out_dir", type=Path, default=Path("runs/study"))
    folder = parser.parse_args().out_dir
    folder.mkdir(parents=True, exist_ok=True)
    errors, costs = run(folder)
    print_tables(errors, costs)
    colours = {"rnn": "C7", "gru": "C0", "lstm": "C1"}
    cells = [(k, "float", colours[v.cell], "-" if v.chrono else "--") for k, v in VARIANTS.items()]
    states = [
        (label, state, colours[variant.cell], style)
        for state, style in (("int16", "-"), ("int8", ":"))
        for label, variant in VARIANTS.items()
        if variant.chrono
    ]
    draw(errors, folder / "study-cells.png", cells)
    draw(errors, folder / "study-states.png", states)


if __name__ == "__main__":
    main()

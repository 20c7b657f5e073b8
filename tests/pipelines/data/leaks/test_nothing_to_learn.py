"""Data with nothing to learn, under random names, orders and spellings, never leaks in silence."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest

from pipelines.data.options import DataError
from tests.pipelines.data.samples import parts, read, write

START = 1_700_000_000
SPELLINGS = [
    lambda t: t,
    lambda t: t / 50,
    *(lambda t, unit=unit: (START + 60 * t) * unit for unit in (1, 10**3, 10**6, 10**9)),
    *(
        lambda t, form=form: datetime.fromtimestamp(START + 60 * t, UTC).strftime(form)
        for form in ("%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%H:%M:%S")
    ),
]
CODES = [int, lambda k: 101 + 7 * k, lambda k: f"k{k}", lambda k: 1000 - k]
DOCUMENTED = {"label", "trial", "subject", "device", "time"}


def pick(random, choices):
    return choices[random.integers(len(choices))]


def word(random):
    return "".join(random.choice([*"bdfgkwzäøж"], 7))


def people(random):
    """Each person has a random label and a posture of their own. `mark` names person and row."""
    code, clock = pick(random, CODES), pick(random, SPELLINGS)
    who, when = pick(random, ["subject", "driver_id", "cow"]), pick(random, ["time", "zeit"])
    take, copy, rows = pick(random, ["trial", "lauf", ""]), random.random() < 0.5, []
    for person, label in enumerate(random.permutation(12) % 2):
        posture = random.normal(0, 3)
        for step in range(30):
            row = {who: code(person), when: clock(len(rows)), "label": "ab"[label]}
            row |= {"x": round(posture + random.normal(), 3), "mark": mark(random, person, step)}
            row |= {take: len(rows) // 10} if take else {}
            rows.append(row | ({"state": 5 * label} if copy else {}))
    return rows, ""


def devices(random):
    """One random walk, seen by several devices."""
    code, clock = pick(random, CODES), pick(random, SPELLINGS)
    who, when = pick(random, ["device", "probe"]), pick(random, ["time", "zeit"])
    walk, cells = random.normal(size=90).cumsum(), [(k, t) for t in range(90) for k in range(4)]
    return [
        {
            who: code(device),
            when: clock(step),
            "x": round(walk[step] + random.normal(0, 0.05), 3),
            "mark": mark(random, device, step),
        }
        for device, step in (sorted(cells) if random.random() < 0.5 else cells)
    ], "x"


def mark(random, owner, step):
    """Noise in the whole number, and the row's owner and step in the decimals."""
    return f"{random.integers(9)}.{owner:02}{step:02}"


def outcome(folder, rows, label, order, names, **flags):
    """The inputs and the (owner, step) of each part's rows; or the message of a stop."""
    table = [[names[key] for key in order], *([row[key] for key in order] for row in rows)]
    try:
        splits = read(write(folder / "t.csv", table), label_column=names.get(label, ""), **flags)
    except DataError as error:
        assert "--" in str(error)
        return str(error)
    place = splits.encoding.features.index(names["mark"])
    marks = [np.concatenate([e.x[:, place] for e in part]) for part in parts(splits)]
    inputs = {key for key in order for c in splits.encoding.columns if c.name == names[key]}
    return inputs, [{divmod(round(m % 1 * 10_000), 100) for m in part.tolist()} for part in marks]


def draw(make, seed):
    random = np.random.default_rng(seed)
    rows, label = make(random)
    order = random.permutation([*rows[0]]).tolist()
    return rows, label, order, {key: key if key in DOCUMENTED else word(random) for key in order}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("make", [people, devices])
def test_a_run_stops_or_nothing_leaks(tmp_path, make, seed):
    data = draw(make, seed)
    found = outcome(tmp_path, *data)
    if isinstance(found, str):
        who = data[3][next(iter(data[0][0]))]
        if not re.search(f"--group_column='?{who}", found):
            return
        found = outcome(tmp_path, *data, group_column=who)
        if isinstance(found, str):
            return
    inputs, (train, validation, test) = found
    assert inputs == {"x", "mark"}
    for earlier, later in ((train, validation), (train, test), (validation, test)):
        if make is people:
            assert not {owner for owner, _ in earlier} & {owner for owner, _ in later}
        else:
            assert max(step for _, step in earlier) < min(step for _, step in later)


@pytest.mark.parametrize("seed", range(40, 70))
@pytest.mark.parametrize("make", [people, devices])
def test_renaming_undocumented_columns_changes_nothing_in_silence(tmp_path, make, seed):
    rows, label, order, names = draw(make, seed)
    before = outcome(tmp_path, rows, label, order, {key: key for key in order})
    after = outcome(tmp_path, rows, label, order, names)
    assert before == after or isinstance(before, str) or isinstance(after, str)

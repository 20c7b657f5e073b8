"""Which of two levels of folders is the label."""

import numpy as np
import pytest

from tests.pipelines.data.samples import read, refusal, write

MOVES, PEOPLE = ("sit", "walk"), ("anna", "ben", "cem", "dora")


def folders(root, outer, inner, signal):
    """`signal` gives the size and the pitch of a wave from the places of its two folders."""
    random = np.random.default_rng(0)
    for i, upper in enumerate(outer):
        for j, lower in enumerate(inner):
            for take in range(2):
                size, pitch = signal(i, j)
                wave = size * np.sin(pitch * np.arange(60) + random.uniform(0, 6))
                rows = (wave[:, None] + random.normal(0, 0.1, (60, 2))).round(3)
                write(root / upper / lower / f"{take}.csv", [["u", "v"], *rows])
    return root


@pytest.mark.parametrize("signal", [lambda i, j: (1 + 3 * i + j / 9, 1), lambda i, j: (1, 0.3 + i)])
def test_people_inside_labels_that_differ_far_more_are_groups(tmp_path, signal):
    splits = read(folders(tmp_path, MOVES, PEOPLE, signal))
    assert splits.encoding.labels == MOVES and "by group" in splits.summary


@pytest.mark.parametrize(
    ("inner", "signal"),
    [
        (PEOPLE, lambda i, j: (1, 1)),
        (PEOPLE, lambda i, j: (1 + j, 1)),
        (PEOPLE, lambda i, j: (1 + 9 * i, 0.3 + j / 2)),
        (PEOPLE[:2], lambda i, j: (1 + 3 * i, 1)),
    ],
)
def test_levels_that_the_values_do_not_tell_apart_stop(tmp_path, inner, signal):
    assert "Either level" in refusal(folders(tmp_path, MOVES, inner, signal))


@pytest.mark.parametrize(
    ("outer", "inner"), [(MOVES, ("session_1", "session_2")), (("class1", "class2"), PEOPLE)]
)
def test_documented_names_decide(tmp_path, outer, inner):
    assert read(folders(tmp_path, outer, inner, lambda i, j: (1, 1))).encoding.labels == outer

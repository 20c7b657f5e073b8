"""Why scikit-learn's StratifiedGroupKFold does not choose the held-out parts."""

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from tests.pipelines.data.samples import parts, read

pytestmark = pytest.mark.filterwarnings("ignore:The least populated class")


def our_parts(tmp_path, y, **groups):
    """The indices of the clips in each part."""
    x = np.arange(len(y))[:, None, None] + np.zeros((1, 2, 1))
    np.savez(tmp_path / "clips.npz", x=x, y=y, **groups)
    return [[int(one.x[0, 0]) for one in part] for part in parts(read(tmp_path / "clips.npz"))]


def stock_folds(y, groups):
    """Seven folds come nearest to the 15% that is held out."""
    splitter = StratifiedGroupKFold(7, shuffle=True, random_state=0)
    return [held.tolist() for _, held in splitter.split(y, y, groups)]


def test_no_fold_tests_every_rare_class(tmp_path):
    y = np.repeat(np.arange(7), [40, 3, 3, 3, 3, 3, 3])
    assert [len(set(y[part])) for part in our_parts(tmp_path, y)] == [7, 7, 7]
    assert max(len(set(y[fold])) for fold in stock_folds(y, np.arange(len(y)))) < 7


def test_it_refuses_a_few_clips_of_each_class(tmp_path):
    y = np.repeat(np.arange(3), 6)
    assert [np.bincount(y[part]).tolist() for part in our_parts(tmp_path, y)] == [
        [count] * 3 for count in (4, 1, 1)
    ]
    with pytest.raises(ValueError, match="number of members in each class"):
        stock_folds(y, np.arange(len(y)))


@pytest.mark.parametrize(
    ("size", "released"),
    [
        (1, [8, 11, 15, 29, 33, 36, 52, 54, 56, 59, 64, 75]),
        (3, [12, 13, 14, 30, 31, 32, 33, 34, 35, 57, 58, 59]),
    ],
    ids=["by sequence", "by group"],
)
def test_no_fold_is_the_test_part_that_a_saved_run_resumes_with(tmp_path, size, released):
    """`released` is what kgate's first release held out of these clips."""
    y, groups = np.arange(84) % 2, np.arange(84) // size
    named = {"groups": groups} if size > 1 else {}
    assert our_parts(tmp_path, y, **named)[2] == released
    assert released not in stock_folds(y, groups)

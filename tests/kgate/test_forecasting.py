"""The layers of a forecast, against their equations in plain loops."""

import numpy as np
import pytest

import kgate


def history(x, lags, season, fast, slow, cycles):
    """Of one column, `[time]` to `[time, rows]`."""
    means, us, ps, rows = np.zeros(2), [0.0] * lags, [0.0] * season, []
    for n, value in enumerate(x, 1):
        means += (value - means) / np.minimum(n, [fast, slow])
        u, v = value - means
        us = [*us[1:], u]
        if season:
            ps = [*ps[1:], ps[0] + (u - ps[0]) / np.clip(n / season, 1, cycles)]
        rows.append([*us, v, *ps])
    return np.array(rows)


@pytest.mark.parametrize(("lags", "season"), [(1, 0), (3, 4)])
def test_a_history_follows_its_equations_on_the_compiled_scan(lags, season):
    x = np.random.default_rng(0).normal(size=(1, 40, 4)).cumsum(axis=1).astype(np.float32) + 9
    layer = kgate.History([3, 0, 1], lags, season, gains=[2, 1, 0.5], spans=(5, 11, 3))
    got = np.reshape(layer(x), (40, -1, 3))
    for index, (column, gain) in enumerate([(3, 2), (0, 1), (1, 0.5)]):
        expected = history(x[0, :, column] * gain, lags, season, 5, 11, 3)
        np.testing.assert_allclose(got[..., index], expected, atol=1e-4)
    assert layer.last_path.name == "compiled"


@pytest.mark.parametrize("groups", [(0,), (0, 0, 0), (1, 0, 2, 1, 0)])
def test_each_column_gets_its_groups_weights(groups):
    rng, width = np.random.default_rng(0), len(groups)
    x, layer = rng.normal(size=(2, 3, 4, width)), kgate.SharedDense(5, groups)
    layer.build((None, None, 4 * width))
    layer.set_weights(weights := [rng.normal(size=weight.shape) for weight in layer.weights])
    each = [x[..., c] @ weights[2 * g] + weights[2 * g + 1] for c, g in enumerate(groups)]
    expected = np.stack(each, axis=-1).reshape(2, 3, -1)
    np.testing.assert_allclose(layer(x.reshape(2, 3, -1)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: kgate.History([4], 2), "`columns`"),
        (lambda: kgate.History([0], 0), "`lags`"),
        (lambda: kgate.History([0], 2, gains=[1, 2]), "`gains`"),
        (lambda: kgate.SharedDense(2, [0, 2]), "`groups`"),
        (lambda: kgate.SharedDense(2, [0, 0, 0]), "3 columns"),
        (lambda: kgate.Select([4]), "`indices`"),
    ],
)
def test_a_wrong_argument_is_named(make, named):
    with pytest.raises(ValueError, match=named):
        make()(np.zeros((1, 3, 4), np.float32))

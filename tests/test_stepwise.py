import numpy as np
import pytest

from mbctl.identify.initialise.stepwise import independent_columns, stepwise


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_true_columns_and_drops_a_false_start(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(80, 400)) + rng.normal(size=400)
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    true = [3, 17, 40, 41]
    target = np.array([1, -2, 0.5, 0.1]) @ columns[true] + rng.normal(0, 1e-5, 400)
    chosen, weights = stepwise(columns, target, [5], most=10, least_gain=0.08, ease=np.ones(80))
    assert sorted(chosen) == true
    np.testing.assert_allclose(weights, np.linalg.lstsq(columns[chosen].T, target)[0])


def test_a_mix_of_earlier_columns_is_not_independent():
    a, b, c = np.random.default_rng(0).normal(size=(3, 20))
    assert independent_columns(np.column_stack([a, b, a - 2 * b, 0 * a, c])) == [0, 1, 4]

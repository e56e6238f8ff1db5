import numpy as np

from roadsift.matching.sketches import Probe, sketched


def test_signs_alone_estimate_the_dot_products_of_wide_vectors():
    random = np.random.default_rng(0)
    query = random.standard_normal(700)
    vectors = random.standard_normal((500, 700)) + np.linspace(-1, 1, 500)[:, None] * query
    estimates = Probe.of(query).products(*sketched(vectors))
    assert np.corrcoef(estimates, vectors @ query)[0, 1] > 0.98
    assert 0.7 < np.polyfit(vectors @ query, estimates, 1)[0] < 1.5


def test_a_quarter_of_the_words_give_the_same_scale():
    random = np.random.default_rng(0)
    query = random.standard_normal(2048)
    vectors = random.standard_normal((500, 2048)) + np.linspace(-1, 1, 500)[:, None] * query
    whole, glanced = (Probe.of(query).products(*sketched(vectors), every) for every in (1, 4))
    assert np.corrcoef(whole, glanced)[0, 1] > 0.98
    assert 0.9 < np.polyfit(whole, glanced, 1)[0] < 1.1

import numpy as np

from roadsift.matching.sketches import Probe, sketched


def test_signs_alone_estimate_the_dot_products_of_wide_vectors():
    random = np.random.default_rng(0)
    query = random.standard_normal(700)
    vectors = random.standard_normal((500, 700)) + np.linspace(-1, 1, 500)[:, None] * query
    estimates = Probe.of(query).products(*sketched(vectors))
    assert np.corrcoef(estimates, vectors @ query)[0, 1] > 0.98
    assert 0.7 < np.polyfit(vectors @ query, estimates, 1)[0] < 1.5


def test_a_glance_at_some_words_loses_none_of_the_highest_products():
    random = np.random.default_rng(0)
    query, vectors = random.standard_normal(1024, np.float32), random.standard_normal((10_000, 1024), np.float32)
    vectors[::200] += 0.6 * query
    probe, sketch, offsets = Probe.of(query), sketched(vectors), random.standard_normal(10_000)
    whole, glanced = probe.products(*sketch) + offsets, probe.highest_products(*sketch, offsets)
    assert sorted(np.argsort(-glanced)[:50]) == [*range(0, 10_000, 200)]
    assert np.allclose(glanced[::200], whole[::200])

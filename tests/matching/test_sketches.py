import numpy as np
import pytest

from roadsift.matching.sketches import Probe, sketched


@pytest.mark.parametrize(("count", "width"), [(0, 70), (5, 1000), (26_000, 300)])
def test_products_are_those_of_the_signs(count, width):
    random = np.random.default_rng(0)
    query, vectors = random.standard_normal(width, np.float32), random.standard_normal((count, width), np.float32)
    vectors[:1] = -query
    probe = Probe.of(query)
    largest = np.argsort(-np.abs(query))[: probe.count]
    expected = np.sign(vectors[:, largest]) @ np.sign(query[largest]) * np.abs(vectors).mean(1) * probe.size
    assert probe.products(*sketched(vectors)) == pytest.approx(expected, abs=1e-3)

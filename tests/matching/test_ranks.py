from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roadsift.matching.ranks import rank_figures


def test_rankings_worked_out_by_hand():
    falling = -np.arange(30.0)
    figures = rank_figures([falling] * 5, [np.array([rank - 1]) for rank in (1, 5, 6, 25, 26)])
    assert figures["MRR"] == pytest.approx((1 + 1 / 5 + 1 / 6 + 1 / 25 + 1 / 26) / 5)
    assert [figures[f"recall{rank}"] for rank in (5, 10, 25)] == pytest.approx([2 / 5, 3 / 5, 4 / 5])
    figures = rank_figures([falling], [np.array([3, 1])])
    assert (figures["MRR"], figures["mAP"]) == pytest.approx((1 / 2, (1 / 2 + 2 / 4) / 2))
    assert rank_figures([np.array([5, 3, 3, 1])], [np.array([1])])["MRR"] == pytest.approx((1 / 2 + 1 / 3) / 2)


@pytest.mark.parametrize(("tracks", "chance"), [(530, 0.0129), (184, 0.0315)])
def test_equal_scores_give_the_chance_of_each_year(tracks, chance):
    figures = rank_figures([np.ones(tracks)], [np.array([0])])
    assert figures["MRR"] == figures["chance_MRR"] == pytest.approx(chance, abs=5e-5)
    assert figures["recall5"] == figures["chance_at5"] == pytest.approx(5 / tracks)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=6).filter(lambda t: t[0][1]))
def test_ties_count_as_the_mean_over_all_their_orders(tracks):
    found = []
    for shuffled in permutations(tracks):
        ranks = np.flatnonzero([right for _, right in sorted(shuffled, key=lambda track: -track[0])]) + 1
        found.append([1 / ranks[0], ranks[0] <= 5, np.mean(np.arange(1, len(ranks) + 1) / ranks)])
    scores, right = np.array(tracks).T
    figures = rank_figures([scores], [np.flatnonzero(right)])
    assert [figures[name] for name in ("MRR", "recall5", "mAP")] == pytest.approx(np.mean(found, 0))

import numpy as np
import pytest

from timbre.core.intervals import compute_sliding_max, fill_gaps, find_intervals


def parse_mask(text):
    return np.array([character == "x" for character in text], bool)


@pytest.mark.parametrize(("text", "expected"), [("", []), ("..", []), ("xx", [[0, 2]]), ("x..xx.", [[0, 1], [3, 5]])])
def test_find_intervals_returns_start_and_exclusive_end(text, expected):
    assert find_intervals(parse_mask(text)).tolist() == expected


@pytest.mark.parametrize(("text", "expected"), [("", ""), (".x.", ".x."), (".x..x...x.", ".xxxx...x.")])
def test_fill_gaps_fills_only_short_interior_gaps(text, expected):
    np.testing.assert_array_equal(fill_gaps(parse_mask(text), 2), parse_mask(expected))


@pytest.mark.parametrize("radius", [0, 1, 5, 32, 100])
def test_sliding_max_matches_naive_loop(radius):
    values = np.random.default_rng(0).random(70)
    expected = [values[max(0, index - radius) : index + radius + 1].max() for index in range(70)]
    np.testing.assert_array_equal(compute_sliding_max(values, radius), expected)

import numpy as np
import pytest


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, w = rng.uniform(1, 5, 40), rng.uniform(0.2, 5, 40)
    return {
        "x": x,
        "z": rng.normal(size=40),
        "y": 10 + 2 * x + rng.normal(size=40) / np.sqrt(w),
        "w": w,
        "copies": rng.integers(0, 4, 40),
    }


@pytest.fixture
def panel():
    """Find the one panel of a figure whose title holds some words."""

    def find(figure, words):
        (found,) = (axes for axes in figure.axes if words in axes.get_title("left"))
        return found

    return find

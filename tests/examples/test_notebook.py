"""The notebook's cells run in order, and bear out its text."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

NOTEBOOK = json.loads(
    (Path(__file__).parents[2] / "examples/least_squares.ipynb").read_text(encoding="utf-8")
)
CODE = [cell for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]


@pytest.fixture(scope="module")
def shown():
    variables = {}
    for cell in CODE:
        exec("".join(cell["source"]), variables)
    return SimpleNamespace(**variables)


def test_it_is_stored_with_the_outputs_of_one_clean_run():
    assert [cell["execution_count"] for cell in CODE] == list(range(1, len(CODE) + 1))
    assert all(cell["outputs"] for cell in CODE[1:])
    kinds = {output.get("name", output["output_type"]) for cell in CODE for output in cell["outputs"]}
    assert kinds == {"stdout", "execute_result"}


def test_weights(shown):
    for first, second in (shown.weighted, shown.whitened), (shown.as_copies, shown.repeated):
        assert_allclose([first.coef, first.std_error], [second.coef, second.std_error])
    assert_allclose(shown.as_precisions.coef, shown.as_copies.coef)
    ratio = np.sqrt((shown.times.sum() - 2) / (len(shown.times) - 2))
    assert_allclose(shown.as_precisions.std_error, ratio * shown.as_copies.std_error)


def test_ridge_is_added_rows(shown):
    assert_allclose(shown.ridge.coef, shown.padded.coef)


def test_what_rescaling_and_linear_maps_move(shown):
    assert [name for name, change in shown.rescaling.items() if change > 1e-9] == ["ridge"]
    assert (shown.mapping["least squares"] > 1e-9).to_list() == [False, False, True]
    assert (shown.mapping["ridge"] > 1e-9).to_list() == [True, False, True]


def test_sweeps_have_their_best_in_the_middle(shown):
    assert shown.degrees["train_mse"].is_sorted(descending=True)
    for table in shown.degrees, shown.sweep:
        assert 0 < table["loo_mse"].arg_min() < table.height - 1


def test_only_the_lasso_sets_coefficients_to_zero(shown):
    terms = [f"x{k}" for k in range(10)]
    assert shown.ridge_path[terms].to_numpy().all()
    assert [True] * 3 + [False] * 7 in (shown.lasso_path[terms].to_numpy() != 0).tolist()


def test_bias_and_variance(shown):
    assert (shown.by_degree["bias2"] > 1e-20).to_list() == [True] * 2 + [False] * 7
    assert_allclose(shown.by_degree["variance"], np.arange(2, 11) / 25)
    assert 0 < shown.by_penalty["expected_error"].arg_min() < shown.by_penalty.height - 1


def test_a_smooth_trades_variance_for_bias(shown):
    table = shown.by_smoothness
    assert table["bias2"].is_sorted() and table["variance"].is_sorted(descending=True)
    assert_allclose(table["bias2"][-1], shown.by_degree["bias2"][0], 1e-2)
    best = 10.0 ** (table["expected_error"].arg_min() - 3)
    assert best / 10 < shown.smooth.smooths()["penalty"][0] < best * 10


def test_the_bayesian_view(shown):
    assert_allclose(shown.bayes.coef, shown.same_ridge.coef)
    in_the_hole, at_the_rows = shown.holed.intervals({"x": [0.0, 0.75]})["se_fit"]
    assert in_the_hole > 1.5 * at_the_rows
    assert 1 < shown.evidence["log_evidence"].arg_max() < shown.evidence.height - 1

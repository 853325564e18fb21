"""R's answers for panels, means and the other estimators."""

import json

import numpy as np
import pytest
from conftest import ROOT
from samples import close

import lsqkit

LISTING = ROOT.parent / "shared" / "reference" / "cases" / "cases.json"
CASES = json.loads(LISTING.read_text()) if LISTING.exists() else {"absent": {"topic": "all"}}
# Topics and cases join this list as they are built.
BUILT = (
    "two_factors",
    "nested_in_clusters",
    "two_way_clusters",
    "absorbed_term",
    "own_slopes",
    "weighted_hc1",
    "panel_hac",
    "driscoll_kraay",
    "lags",
    "means",
    "series_hac",
)


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if name in BUILT or case["topic"] in BUILT]
)
def test_agrees_with_r(reference, name):
    case = CASES[name]
    fit = lsqkit.fit(case["formula"], reference / "cases" / case["data"], **case["options"])
    for check in case["checks"]:
        table = getattr(fit, check["call"])(*check["args"], **check["options"])
        # R's own iterations and its studentised range are good to about four digits.
        rtol = 1e-4 if name == "ar1" or check["call"] == "pairwise" else 1e-7
        for column, expected in check["expected"].items():
            close(table[column].to_numpy(), np.array(expected, float), rtol, atol=1e-300)

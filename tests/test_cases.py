"""R's answers for panels, means and the other estimators."""

import json

import numpy as np
import pytest
from conftest import ROOT
from samples import close

import lsqkit

LISTING = ROOT.parent / "shared" / "reference" / "cases" / "cases.json"
CASES = json.loads(LISTING.read_text()) if LISTING.exists() else {"absent": {}}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_r(reference, name):
    case = CASES[name]
    fit = lsqkit.fit(case["formula"], reference / "cases" / case["data"], **case["options"])
    for check in case["checks"]:
        table = getattr(fit, check["call"])(*check["args"], **check["options"])
        # R's own iterations and its studentised range are good to about four digits.
        rtol = 1e-4 if name == "ar1" or check["call"] == "pairwise" else 1e-7
        for column, expected in check["expected"].items():
            close(table[column].to_numpy(), np.array(expected, float), rtol, atol=1e-300)

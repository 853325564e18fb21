"""R's answers for panels, means and the other estimators."""

import json

import numpy as np
import pytest
from conftest import ROOT
from samples import close

import lsqkit

FOLDER = ROOT.parent / "shared" / "reference" / "cases"
TOPICS = (None, "inference", "paper", "curves")
LISTED = {
    name: case
    for path in (FOLDER / "cases.json", FOLDER / "more.json")
    if path.exists()
    for name, case in json.loads(path.read_text()).items()
}
CASES = {name: case for name, case in LISTED.items() if case.get("topic") in TOPICS} or {"absent": {}}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_r(reference, name):
    case = CASES[name]
    data = FOLDER / case["data"]
    fit = lsqkit.fit(case["formula"], data, **case["options"])
    for check in case["checks"]:
        args = [data if each == "$data" else each for each in check["args"]]
        if check.get("of") == "lsqkit":
            table = getattr(lsqkit, check["call"])(case["formula"], data, *args, **check["options"])
        else:
            table = getattr(fit, check["call"])(*args, **check["options"])
        for column, values in check.get("rows", {}).items():
            table = table[[table[column].to_list().index(value) for value in values]]
        # R's own iterations and its studentised range are good to about four digits.
        rtol = check.get("rtol", 1e-4 if name == "ar1" or check["call"] == "pairwise" else 1e-7)
        for column, expected in check["expected"].items():
            close(table[column].to_numpy(), np.array(expected, float), rtol, atol=1e-300)

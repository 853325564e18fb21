import json
from pathlib import Path

import pytest
from samples import close

import lsqkit

R = json.loads(Path(__file__).with_name("designs.json").read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_coefficients_and_new_rows_match_r(case):
    fit = lsqkit.fit(case["formula"], R["data"])
    close(fit.coef, case["coef"], 1e-9)
    close(fit.predict(R["new"]), case["predicted"], 1e-9)

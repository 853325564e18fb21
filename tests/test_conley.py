"""Conley's errors, against the haversine distance between every pair of rows."""

import numpy as np
import polars as pl
import pytest
from samples import close, noted, on_dummies, same_fit, table

import lsqkit

CONLEY = {"se": "conley", "location": ["lat", "lon"]}
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def placed(rows, lat=(40, 50), lon=(0, 15), decimals=9):
    rng = np.random.default_rng(0)
    return table(1, rows).with_columns(
        lat=rng.uniform(*lat, rows).round(decimals), lon=rng.uniform(*lon, rows).round(decimals)
    )


def by_pairs(X, rows, cutoff):
    lat, lon = np.radians(rows["lat", "lon"].to_numpy().T[..., None])
    half = np.sin((lat - lat.T) / 2) ** 2 + np.cos(lat) * np.cos(lat.T) * np.sin((lon - lon.T) / 2) ** 2
    inverse, y = np.linalg.pinv(X, 1e-11), rows["y"].to_numpy() * np.sqrt(rows["w"].to_numpy())
    scores = inverse[:4] * (y - X @ (inverse @ y))
    near = 2 * 6371 * np.arcsin(np.sqrt(half.clip(max=1))) <= cutoff
    return scores @ near @ scores.T * len(X) / (len(X) - np.linalg.matrix_rank(X))


@pytest.mark.parametrize(
    "lat, lon, decimals, cutoff",
    [
        ((40, 50), (0, 15), 9, 150),
        ((40, 50), (0, 15), 0, 120),
        ((80, 90), (-180, 180), 9, 200),
        ((-3, 3), (175, 185), 9, 100),
        ((-90, 90), (0, 360), 9, 2500),
        ((50, 50.0001), (8, 8.0001), 12, 0.001),
    ],
)
@pytest.mark.parametrize("absorbed", ["", " | k + id"])
def test_every_pair(lat, lon, decimals, cutoff, absorbed, monkeypatch):
    monkeypatch.setattr("lsqkit.covariance.spatial._LEAF", 4)
    monkeypatch.setattr("lsqkit.covariance.spatial._PAIRS_AT_ONCE", 500)
    data = placed(600, lat, lon, decimals)
    wrapped = data.with_columns(lon=(pl.col("lon") + 180) % 360 - 180) if cutoff > 1 else data
    fit = lsqkit.fit(
        f"y2 + y ~ x + z + g{absorbed}", wrapped, weights="w", counts="c", cutoff=cutoff, **CONLEY
    )
    close(fit.coef_cov[1, -4:, -4:], by_pairs(*on_dummies(data, absorbed[3:], weighted=True), cutoff), 1e-9)


def test_no_neighbours_is_hc1_and_any_container_will_do(small_batches, tmp_path):
    data = placed(120)
    same_fit(
        lsqkit.fit("y ~ x | z ~ y2", data, cutoff=1e-9, **CONLEY),
        lsqkit.fit("y ~ x | z ~ y2", data, se="hc1"),
    )
    fit = lsqkit.fit("y ~ x + z", data, cutoff=90, **CONLEY)
    same_fit(
        lsqkit.fit_arrays(
            data["x", "z"], data["y"], se="conley", location=data["lat", "lon"].to_numpy(), cutoff=90
        ),
        fit,
    )
    fit.save(tmp_path / "fit.json")
    assert str(lsqkit.load(tmp_path / "fit.json")) == str(fit) and "within 90 km" in str(fit)


def test_a_row_without_a_place_is_dropped_with_a_note():
    data = placed(120).with_columns(lat=pl.when(pl.col("id") > 0).then("lat"))
    fit, complete = (lsqkit.fit("y ~ x", rows, cutoff=90, **CONLEY) for rows in (data, data.drop_nulls()))
    same_fit(fit, complete)
    assert noted(fit, "missing value", "lat") and fit.diagnostics(data)["leverage"].count() == fit.n
    close(
        fit.residual_tests(data)["statistic"][0], complete.residual_tests(data.drop_nulls())["statistic"][0]
    )


def test_what_one_neighbourhood_decides_is_null():
    data = placed(600).with_columns(d=pl.col("id") == 0)
    data = data.with_columns(
        lat=pl.when("d").then(pl.col("lat") / 100).otherwise("lat"), lon=pl.when("d").then(0).otherwise("lon")
    )
    fit = lsqkit.fit("y ~ x + I(d * z)", data, cutoff=30, **CONLEY)
    assert np.isnan(fit.std_error).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "options, words",
    [
        ({"location": None}, "needs location="),
        ({"cutoff": None}, "needs location= and cutoff="),
        ({"se": "hc1"}, "no meaning"),
        ({"location": "lat"}, "two columns"),
        ({"location": ["lon", "lat"]}, "put 'lat' before 'lon'"),
        ({"location": placed(120)["lon", "lat"]}, "put 'lat' before 'lon'"),
        ({"location": "lon, lat"}, "put 'lat' before 'lon'"),
        ({"location": ["far", "lon"]}, r"within ±90, but 'far' is 1\d\d"),
        ({"location": ["lat", "metres"]}, "longitude lies within"),
        ({"location": ["lat", "g"]}, "'g'"),
        ({"cutoff": -1}, "positive"),
        ({"cutoff": 100_000}, "100% of all pairs"),
        ({"cluster": "id"}, "cluster="),
    ],
)
def test_refusals(options, words):
    data = placed(120).with_columns(far=pl.col("lat") + 60, metres=pl.col("lon") * 1e5)
    with pytest.raises(lsqkit.LsqkitError, match=words):
        lsqkit.fit("y ~ x", data, **CONLEY | {"cutoff": 90} | options)


def test_a_wide_cutoff_gets_a_note():
    assert noted(lsqkit.fit("y ~ x", placed(120), cutoff=300, **CONLEY), "of all pairs", "too small")

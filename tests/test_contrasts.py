"""Comparisons with a control, and polynomial trends."""

import numpy as np
import polars as pl
import pytest
from samples import close, same_table, table
from scipy import integrate, stats

import lsqkit

DATA = table(6).with_columns(dose=2.0 ** (pl.col("id") % 5 - 1))


def chance_inside(t, covariance, df):
    sd = np.sqrt(covariance.diagonal())
    law = stats.multivariate_t(shape=covariance / sd / sd[:, None], df=df)
    return law.cdf(np.full(len(sd), t), lower_limit=np.full(len(sd), -t), maxpts=200_000, random_state=0)


@pytest.mark.parametrize(
    "terms, options", [("", {}), (" + x + v", {}), (" + x", {"cluster": np.arange(120) % 11})]
)
def test_dunnett_s_p_and_limits_are_the_multivariate_t_s(terms, options):
    fit = lsqkit.fit(f"y2 ~ C(dose){terms}", DATA.with_columns(v=pl.col("dose") + pl.col("u")), **options)
    found, df = fit.pairwise("dose", against=0.5, level=0.9), 10 if options else fit.df_resid
    assert found["contrast"].to_list() == ["1 - 0.5", "2 - 0.5", "4 - 0.5", "8 - 0.5"]
    close(found["estimate", "std_error"], np.c_[fit.coef, fit.std_error][1:5])
    covariance = fit.coef_cov[1:5, 1:5]
    close(found["p"], [1 - chance_inside(abs(t), covariance, df) for t in found["t"]], 1e-3)
    close(
        chance_inside((found["conf_high"] - found["estimate"])[0] / found["std_error"][0], covariance, df),
        0.9,
        2e-4,
    )


def test_a_tiny_p_keeps_its_digits():
    """With known noise and equal groups, the differences are independent once the control's mean is given."""
    data = {"g": list("abcd"), "y": [0.0, 0.5, 6.0, 20.0]}
    found = lsqkit.fit("y ~ g", data, sigma=1).pairwise("g", against="a")

    def density(z, gap):
        return stats.norm.pdf(z) * -np.expm1(
            3 * np.log1p(-min(stats.norm.sf(gap - z) + stats.norm.sf(gap + z), 1 - 1e-16))
        )

    close(
        found["p"],
        [2 * integrate.quad(density, 0, 25, (gap,), epsabs=0, epsrel=1e-10)[0] for gap in data["y"][1:]],
        1e-8,
    )


def test_families_and_other_adjustments():
    fit = lsqkit.fit("y + y2 ~ g * h + x", DATA)
    found, every = (fit.pairwise("g", by="h", adjust="none", against=level) for level in ("c", None))
    same_table(found, every.filter(pl.col("contrast") != "a - b"))
    assert fit.pairwise(["g", "h"], against=["b", "q"])["contrast"][0] == "a p - b q"
    same_table(fit.pairwise("h", against="q"), fit.pairwise("h"))
    for options, words in [
        ({"against": "d"}, "no level 'd'"),
        ({"against": ["a", "b"]}, "one level"),
        ({"against": "a", "at": {"g": ["b", "c"]}}, "at="),
        ({"adjust": "dunnett"}, "needs against="),
        ({"adjust": "tukey", "against": "a"}, "all pairs"),
    ]:
        with pytest.raises(lsqkit.OptionError, match=words):
            fit.pairwise("g", **options)


@pytest.mark.parametrize("factor, scores", [("dose", [0.5, 1, 2, 4, 8]), ("g", [1, 2, 3])])
def test_trends_are_orthonormal_contrasts_of_the_means(factor, scores):
    fit = lsqkit.fit("y ~ C(dose) * h + g + x", DATA)
    Q, R = np.linalg.qr(np.vander(scores, increasing=True))
    found = fit.trends(factor, len(scores) - 1, by="h")
    means = fit.means(factor, by="h")["estimate"].to_numpy().reshape(2, -1)
    close(found["estimate"], (means @ (Q * np.sign(R.diagonal()))[:, 1:]).ravel())
    assert found["contrast", "h"].row(1) == ("quadratic", "p")


def test_trends_with_absorbed_factors_offsets_and_too_few_levels():
    data = DATA.with_columns(pl.col("y").round())
    expected = lsqkit.fit("y ~ g + k", data).trends("g")
    close(expected["std_error"][0], lsqkit.fit("y ~ g + k", data).std_error[2] / 2**0.5)
    same_table(lsqkit.fit("y ~ g | k", data).trends("g"), expected)
    same_table(lsqkit.fit("y ~ g + k", data.with_columns(pl.col("y") + 1e14)).trends("g"), expected)
    with pytest.raises(lsqkit.OptionError, match="less than the 2 levels of h"):
        lsqkit.fit("y ~ h", DATA).trends("h")

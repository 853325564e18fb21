"""Four wage models side by side, as text and as LaTeX. It writes wages.html and wages.tex here."""

import numpy as np

import lsqkit

rng = np.random.default_rng(3)
n = 3_000
region = rng.integers(40, size=n)
educ = np.clip(np.round(rng.normal(13, 2.5, n)), 6, 20)
exper = rng.integers(0, 41, n)
female = rng.random(n) < 0.47
union = rng.random(n) < 0.2
log_wage = 1 + (0.08 + 0.015 * female) * educ + 0.04 * exper - 0.0007 * exper**2 - 0.4 * female + 0.12 * union
workers = {
    "wage": np.exp(log_wage + rng.normal(0, 0.12, 40)[region] + rng.normal(0, 0.35, n)),
    "educ": educ,
    "exper": exper,
    "sex": np.where(female, "woman", "man"),
    "union": np.where(union, "yes", "no"),
    "region": region,
}

# Workers in one region share a labour market, so the errors are clustered by region.
formulas = [
    "log(wage) ~ educ",
    "log(wage) ~ educ + exper + exper^2",
    "log(wage) ~ educ + exper + exper^2 + sex + union",
    "log(wage) ~ educ * sex + exper + exper^2 + union",
]
fits = lsqkit.fit_each(formulas, workers, cluster="region")
print(lsqkit.table(fits, drop="Intercept"))

full = fits[-1]
print("\nA woman's return to a year of school, and the experience at which wages peak:")
answers = full.estimate("educ + educ:sex[woman]", "-exper / (2 * I(exper^2))")
print(answers.select("expression", "estimate", "conf_low", "conf_high"))

print("\nAverage slopes over the sample:")
print(full.slopes(["educ", "exper", "sex"], workers).select("term", "estimate", "std_error"))

full.report(workers, "wages.html", title="Wages, schooling and experience", anova=2)
labels = {"log(wage)": "Log wage", "educ": "Years of school", "exper": "Experience"}
labels |= {"I(exper^2)": "Experience squared", "sex": "Sex", "union": "Union"}
lsqkit.table(fits, drop="Intercept", labels=labels).save("wages.tex")

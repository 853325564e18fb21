"""What users of Stata, fixest and statsmodels type, and how each is written here. Errors quote these."""

import re

_SEVERAL = "Give a list of formulas to lsqkit.fit_each()"
_TREATMENT = (
    'Coding is always by treatment, and ref= takes a level, as in C(g, ref="b"). '
    "anova(type=3) and means() give what sum coding is used for"
)
_ROBUST = 'Write se="hc1" for robust errors, or cluster="firm" for clustered ones'

SIGNS = {
    "#": "Write a:b for Stata's a#b, and a*b for a##b",
    "if": 'Choose rows with the option subset=, as in subset="x > 0"',
    **dict.fromkeys(("and", "or"), "Write & for and, and | for or"),
    "=": "Write == to compare, and instruments as y ~ x | d ~ z",
    "~": "Instruments follow a |, without brackets, as in y ~ x | d ~ z",
}
FUNCTIONS = {
    **dict.fromkeys(("l", "L"), "Write lag(x), or lag(x, 0:4) for several, with the option time="),
    **dict.fromkeys(("f", "F"), "Write lead(x), with the option time="),
    **dict.fromkeys(("d", "D"), "Write diff(x), with the option time="),
    **dict.fromkeys(("sw", "csw", "sw0", "csw0", "mvsw"), _SEVERAL),
    **dict.fromkeys(("ordered", "as.ordered"), "Write C(g). For polynomial contrasts, write poly(g, 2)"),
    **dict.fromkeys(("missing", "mi", "isna", "isnull", "isnan"), "Write is.na(x)"),
    "ln": "Write log(x)",
    "c": "Write several outputs as y1 + y2, and a list of levels after %in% or ref=",
    "Q": "Put the column's name in `backticks`",
    "interaction": "Write a:b",
}
CODINGS = dict.fromkeys(
    ("Sum", "Treatment", "Helmert", "Diff", "Poly", "contr.sum", "contr.helmert", "contr.poly"), _TREATMENT
)
OPTIONS = {
    **dict.fromkeys(("vcov", "vce", "robust", "cov_type", "se_type", "cov_kwds"), _ROBUST),
    **dict.fromkeys(
        ("absorb", "fixef", "fe", "fixed_effects"), "Absorb factors in the formula: y ~ x | firm"
    ),
    **dict.fromkeys(("split", "fsplit", "by"), "For a fit in each group, call lsqkit.fit_by()"),
    **dict.fromkeys(("panel_id", "index"), 'Write unit="firm", time="year"'),
    **dict.fromkeys(("aweight", "aweights"), "Write weights="),
    **dict.fromkeys(("pweight", "pweights"), 'Write weights=, with se="hc1"'),
    **dict.fromkeys(("fweight", "fweights", "freq_weights"), "Write counts="),
}
VALUES = dict.fromkeys(("robust", "hetero", "white", "cluster", "crv1"), _ROBUST)
_PREFIXES = {
    r"i\.(.+)": "C({0})",
    r"i?b(\d+)\.(.+)": "C({1}, ref={0})",
    r"c\.(.+)": "{0}",
    r"l\.(.+)": "lag({0})",
    r"l(\d+)\.(.+)": "lag({1}, {0})",
    r"f\.(.+)": "lead({0})",
    r"f(\d+)\.(.+)": "lead({1}, {0})",
    r"d\.(.+)": "diff({0})",
}


def translated_name(name: str) -> tuple[str, str] | None:
    """The column in a name such as Stata's i.south or L2.x, and how that term is written here."""
    for pattern, spelling in _PREFIXES.items():
        if match := re.fullmatch(pattern, name, re.IGNORECASE):
            return match.groups()[-1], spelling.format(*match.groups())
    return None

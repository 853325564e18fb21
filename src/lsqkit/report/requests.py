"""The tables that can be asked for with a fit, in the terminal or in the report."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from lsqkit.errors import LsqkitWarning, OptionError, listing, warn
from lsqkit.inference import anova
from lsqkit.inference.distributions import check_level
from lsqkit.model import Model, Unbiased
from lsqkit.options import Tables, declared
from lsqkit.options.values import listed
from lsqkit.passes.dataset import Dataset

# The options that change a table, by the option that asks for it.
_SETTINGS = {"pairwise": ["against"], "trends": ["degree"], "bootstrap": ["draws", "seed", "distribution"]}


@dataclass(frozen=True)
class Answer:
    """`option` is what asked for the table. `cautions` are the warnings that came with it."""

    option: str
    title: str
    table: pl.DataFrame
    remark: str = ""
    cautions: tuple[str, ...] = ()


def level_of(options: Mapping[str, Any]) -> float:
    level: float = options.get("level", 0.95)
    check_level(level)
    return level


def answers(model: Model, dataset: Dataset, options: Mapping[str, Any]) -> list[Answer]:
    found: list[Answer] = []
    for name, settings in _SETTINGS.items():
        for setting in settings:
            if options.get(setting) is not None and not options.get(name):
                raise OptionError(f"{setting}= has no meaning without {name}=.")
    for name in declared(Tables):
        if options.get(name) is not None and options[name] is not False:
            with warnings.catch_warnings(record=True, action="always", category=LsqkitWarning) as caught:
                own = list(_answers(Unbiased.of(model, f"{name}()"), dataset, name, options))
            cautions = tuple(dict.fromkeys(str(warning.message) for warning in caught))
            found += [*own[:-1], *(replace(last, cautions=cautions) for last in own[-1:])]
    for caution in (caution for answer in found for caution in answer.cautions):
        warn(caution)
    return found


def _answers(model: Unbiased, dataset: Dataset, name: str, options: Mapping[str, Any]) -> Iterator[Answer]:
    from lsqkit.inference import instruments
    from lsqkit.questions import means

    value, level = options[name], level_of(options)
    settings = {each: options[each] for each in _SETTINGS.get(name, ()) if options.get(each) is not None}
    match name:
        case "anova":
            kind = 2 if value is True else value
            yield Answer(name, f"Type {kind} analysis of variance (ANOVA)", anova.anova(model, kind))
        case "manova":
            yield Answer(name, "Multivariate tests (MANOVA)", anova.manova(model, 2))
        case "vif":
            yield Answer(name, "Variance inflation factors (VIF)", anova.vif(model))
        case "test":
            yield Answer(name, f"Test of {listing(listed(value))}", anova.wald_test(model, listed(value)))
        case "means":
            for factors, by, words in map(_factors, listed(value)):
                table = means.means(model, factors, by, None, level)
                yield Answer(name, f"Adjusted means by {words}", table)
        case "pairwise":
            for factors, by, words in map(_factors, listed(value)):
                table = means.pairwise(model, factors, by, None, adjust=None, level=level, **settings)
                remark = f"p and the limits have {'Dunnett' if settings else 'Tukey'}'s adjustment."
                yield Answer(name, f"Comparisons of {words}", table, remark)
        case "trends":
            for factors, by, words in map(_factors, listed(value)):
                table = means.trends(model, factors, by, None, degree=settings.get("degree"), level=level)
                yield Answer(name, f"Trends over {words}", table)
        case "bootstrap":
            from lsqkit.questions.bootstrap import bootstrap

            yield Answer(
                name, "Wild cluster bootstrap", bootstrap(model, value, dataset, level=level, **settings)
            )
        case "event_study":
            from lsqkit.questions.event_study import event_study

            table = event_study(model, None, "period" if value is True else value, level, {})
            yield Answer(name, "Average effects of the treatment", table)
        case "residual_tests":
            from lsqkit.questions.residual_tests import residual_tests

            remark = "A small p points to unequal variances, a wrong shape, autocorrelation or non-normality."
            yield Answer(name, "Tests of the residuals", residual_tests(model, dataset, int(value)), remark)
        case "anderson_rubin":
            from lsqkit.questions.anderson_rubin import anderson_rubin

            remark = "It holds however weak the instruments are. Each row is one piece of it."
            yield Answer(name, "Anderson-Rubin confidence set", anderson_rubin(model, dataset, level), remark)
        case "first_stage":
            yield Answer(name, "First stage", instruments.first_stage(model, level))
        case "instrument_tests":
            yield Answer(name, "Tests of the instruments", instruments.instrument_tests(model))
        case "lack_of_fit":
            from lsqkit.predict.lack_of_fit import lack_of_fit

            remark = "A small p means that the model misses the data by more than the repeats differ."
            yield Answer(name, "Lack of fit", lack_of_fit(model, dataset), remark)
        case "detection_limits":
            from lsqkit.predict.detection import detection_limits

            table = detection_limits(model, 0.05, 0.05, {})
            remark = f"In units of {model.encoder.design.measured[0]}, for one reading, with risks of 5%."
            yield Answer(name, "Detection limits", table, remark)


def _factors(text: str) -> tuple[list[str], list[str], str]:
    """From "a", "a:b" or "a | b": the factors, those that they are taken within, and words for that."""
    own, _, by = str(text).partition("|")
    factors, within = ([name.strip() for name in part.split(":") if name.strip()] for part in (own, by))
    return factors, within, listing(factors) + (f" within {listing(within)}" if within else "")

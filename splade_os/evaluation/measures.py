"""Scoring runs with ir_measures."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

import ir_measures
import numpy as np
from numpy.typing import NDArray

from splade_os.errors import InputError
from splade_os.formats.judgments import Qrels, Run

DEFAULT_MEASURES = ("nDCG@10", "RR@10", "R@100")
_GRADE_STEPS = 10_000
_MEASURE = re.compile(r"(?P<kind>\w+)\s*(?:\((?P<parameters>.*)\))?\s*(?:@(?P<at>.+))?")


def parse_measures(names: Sequence[str]) -> list[Any]:
    """Turn names such as `nDCG@10` into ir_measures' objects, and refuse any that cannot be computed."""
    try:
        measures = list(map(_measure, names))
        ir_measures.evaluator(measures, {"query": {"document": 1}})
    except (ValueError, SyntaxError, TypeError, KeyError, AssertionError) as error:
        raise InputError(
            f"Unusable measure ({error}). Use ir_measures' names, such as nDCG@10 or R(rel=2)@100."
        ) from error
    return measures


def _measure(name: Any) -> Any:
    """ir_measures' own parser fails on Python 3.14."""
    if isinstance(name, ir_measures.Measure):
        return name
    parts = _MEASURE.fullmatch(name.strip())
    if not parts or parts["kind"] not in ir_measures.measures.registry:
        raise ValueError(f"there is no {name!r}")
    call = ast.parse(f"_({parts['parameters'] or ''})", mode="eval").body
    if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
        raise ValueError(f"the parameters of {name!r} need names")
    measure = ir_measures.measures.registry[parts["kind"]](
        **{str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    )
    return measure @ ast.literal_eval(parts["at"].strip()) if parts["at"] else measure


def per_query(measures: Sequence[Any], qrels: Qrels, run: Run) -> dict[str, dict[str, float]]:
    """Return `{measure: {query id: value}}` for every judged query. A query with no hits scores zero."""
    values = {str(measure): dict.fromkeys(qrels, 0.0) for measure in measures}
    answered = {query: hits for query, hits in run.items() if hits}
    for group, grades in _with_whole_grades(measures, qrels):
        for metric in ir_measures.iter_calc(group, grades, answered) if group else ():
            values[str(metric.measure)][metric.query_id] = metric.value
    return values


def _with_whole_grades(measures: Sequence[Any], qrels: Qrels) -> list[tuple[Sequence[Any], Qrels]]:
    """ir_measures takes only whole grades. nDCG is the same at any scale, and the others ask only for a threshold."""

    def regraded(whole: Callable[[float], int]) -> Qrels:
        return {
            query: {key: max(whole(grade), 1) if grade > 0 else int(grade) for key, grade in grades.items()}
            for query, grades in qrels.items()
        }

    if all(grade == int(grade) for grades in qrels.values() for grade in grades.values()):
        return [(measures, regraded(int))]
    by_gain = [
        each for each in measures if each.NAME == "nDCG" and each["dcg"] == "log2" and "gains" not in each.params
    ]
    by_threshold = [each for each in measures if "rel" in each.SUPPORTED_PARAMS or each.NAME == "Judged"]
    if others := [each for each in measures if each not in by_gain + by_threshold]:
        raise InputError(f"{others[0]} needs whole grades, but some are fractions. Use plain nDCG, RR, P, R or AP.")
    top = max(grade for grades in qrels.values() for grade in grades.values())
    return [(by_gain, regraded(lambda grade: round(grade * _GRADE_STEPS / top))), (by_threshold, regraded(int))]


def ndcg_by_query(qrels: Qrels, run: Run) -> list[float]:
    """Return the nDCG@10 of each judged query, in the order of `qrels`."""
    return list(per_query([ir_measures.nDCG @ 10], qrels, run)["nDCG@10"].values())


def paired_p_value(gains: NDArray[np.float64]) -> float:
    """The p-value of a two-sided paired t-test. `gains` is each query's score in one run minus that in the other."""
    if len(gains) < 2 or not gains.any():
        return 1.0
    if np.allclose(gains, gains[0], atol=0, rtol=1e-12):
        # With no variance the statistic is infinite, which scipy warns about.
        return 0.0
    # scipy.stats takes a second to import.
    from scipy.stats import ttest_1samp

    return float(ttest_1samp(gains, 0).pvalue)

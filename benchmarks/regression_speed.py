"""Time regression against statsmodels' ordinary Logit, and on a million survey reports.

python -m benchmarks.regression_speed      (needs the `peers` dependency group)
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from benchmarks.measuring import measure_median_seconds
from survey.analysis.planning.simulation import simulate_survey
from survey.analysis.regression.from_reports import regress_reports
from survey.analysis.regression.from_table import regress
from survey.questionnaire.files import read_survey_file
from survey.questionnaire.instrument.instrument import Instrument

ROW_COUNT, REPORT_COUNT = 100_000, 1_000_000
FORMULA = "answer ~ a + b + c + d + e"
REPORT_FORMULAS = (
    "copied ~ audience",
    "copied ~ audience + notes",
    "excuse ~ audience + ai + pressure",
)


def measure_fit_times() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 5)), columns=list("abcde"))
    x = sm.add_constant(data.to_numpy())
    true_outcomes = rng.random(ROW_COUNT) < expit(x @ [-1, 0.5, -0.5, 0.3, 0, 0.2])
    data["answer"] = y = (rng.random(ROW_COUNT) < np.where(true_outcomes, 5 / 6, 1 / 6)).astype(int)
    jobs: dict[str, Callable[[], object]] = {
        "regress": lambda: regress(data, FORMULA, "custom:5/6,1/6"),
        "statsmodels Logit, from arrays": lambda: sm.Logit(y, x).fit(disp=False).bse,
        "statsmodels logit, from a formula": lambda: smf.logit(FORMULA, data).fit(disp=False).bse,
    }
    rows = [(name, ROW_COUNT, seconds) for name, seconds in measure_median_seconds(jobs).items()]

    survey, _ = read_survey_file(Path(__file__).parents[1] / "examples" / "integrity.toml")
    reports = simulate_survey(Instrument.compile(survey), REPORT_COUNT, prevalence=0.3).reports
    jobs = {
        formula: lambda formula=formula: regress_reports(reports, formula)
        for formula in REPORT_FORMULAS
    }
    rows += [
        (name, REPORT_COUNT, seconds) for name, seconds in measure_median_seconds(jobs).items()
    ]
    return pd.DataFrame(rows, columns=["fit", "rows", "seconds"])


if __name__ == "__main__":
    print(measure_fit_times().to_string(index=False, float_format="{:.3f}".format))

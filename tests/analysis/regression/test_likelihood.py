import numpy as np
import pytest
from scipy.optimize import approx_fprime

from survey.analysis.regression.likelihood import LatentClassLikelihood, LikelihoodPoint


@pytest.mark.parametrize("class_count", [1, 4])
@pytest.mark.parametrize(("draw_count", "ridge_penalty"), [(1, 0), (3, 0.1)])
def test_gradient_and_information_match_finite_differences(class_count, draw_count, ridge_penalty):
    rng = np.random.default_rng(0)
    row_count = 30
    outcome_columns, class_columns = (
        rng.normal(size=(3, draw_count, class_count, row_count)),
        rng.normal(size=(2, row_count)),
    )
    model = LatentClassLikelihood(
        outcome_columns,
        class_columns,
        *rng.random((2, draw_count, class_count, row_count)),
        rng.random(row_count),
        ridge_penalty=ridge_penalty,
    )
    parameters = rng.normal(size=model.parameter_count)
    point = LikelihoodPoint(model, parameters)
    numeric_gradient = approx_fprime(
        parameters, lambda perturbed: LikelihoodPoint(model, perturbed).penalized_log_likelihood
    )
    numeric_hessian = approx_fprime(
        parameters, lambda perturbed: LikelihoodPoint(model, perturbed).gradient
    )
    assert point.gradient == pytest.approx(numeric_gradient, abs=1e-5)
    assert point.information == pytest.approx(-numeric_hessian, abs=1e-5)

"""The estimators' docstrings explain every parameter, and their examples run."""

import doctest
import inspect

import pytest

from histoshift import methods

ESTIMATORS = [name for name in methods.__all__ if issubclass(getattr(methods, name), methods.Adapter)]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_examples_run(name):
    estimator = getattr(methods, name)
    namespace = vars(inspect.getmodule(estimator))
    runner = doctest.DocTestRunner()

    for docstring in doctest.DocTestFinder().find(estimator, globs=namespace):
        runner.run(docstring)

    assert ">>>" in estimator.__doc__
    assert runner.failures == 0


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_parameter_is_explained(name):
    estimator = getattr(methods, name)
    parameters = inspect.signature(estimator).parameters
    unexplained = [parameter for parameter in parameters if f" {parameter} : " not in estimator.__doc__]
    assert unexplained == []

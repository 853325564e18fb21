"""The options are real keywords with help, and every public member is documented."""

import inspect

import pytest

import lsqkit
from lsqkit.options import OPTIONS


@pytest.mark.parametrize("function", [lsqkit.fit, lsqkit.fit_arrays])
def test_every_option_is_a_typed_and_documented_keyword(function):
    parameters = inspect.signature(function).parameters
    for name in OPTIONS:
        assert parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
        assert parameters[name].annotation is not inspect.Parameter.empty
        assert f"{name}: " in function.__doc__


def test_every_public_member_has_a_docstring_and_no_hidden_keywords():
    members = [getattr(lsqkit, name) for name in lsqkit.__all__]
    for owner in [each for each in members if inspect.isclass(each) and not issubclass(each, Exception)]:
        members += [member for name, member in vars(owner).items() if not name.startswith("_")]
    assert [member for member in members if not member.__doc__] == []
    for function in filter(inspect.isfunction, members):
        kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
        assert inspect.Parameter.VAR_KEYWORD not in kinds, function

"""What `splade_os` exports is spelled out, documented, and refuses what it does not know."""

import dataclasses
import inspect

import pytest

import splade_os
from splade_os import AsyncSparseIndex, SparseIndex
from splade_os.index.search.options import SearchOptions
from tests.support.python_reference import described, members, parameters

EXPORTED = {name: getattr(splade_os, name) for name in splade_os.__all__}
FUNCTIONS = {name: each for name, each in EXPORTED.items() if inspect.isfunction(each)} | {
    f"{name}.{key}": member
    for name, each in EXPORTED.items()
    if inspect.isclass(each)
    for key, member in members(each).items()
    if inspect.isroutine(member)
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_parameter_is_named_and_documented(name):
    function = FUNCTIONS[name]
    assert inspect.getdoc(function)
    assert all(each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) for each in parameters(function).values())
    assert described(function).keys() == parameters(function).keys()


def test_every_search_method_takes_every_option_with_its_default():
    options = {field.name: field.default for field in dataclasses.fields(SearchOptions)}
    for method in (SparseIndex.search, SparseIndex.search_many, SparseIndex.request, SparseIndex.requests):
        assert {name: each.default for name, each in list(parameters(method).items())[1:] if name != "final"} == options
    for name in ("search", "search_many"):
        assert parameters(getattr(AsyncSparseIndex, name)) == parameters(getattr(SparseIndex, name))


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="feild"):
        SparseIndex.open(None, "a", feild="new")

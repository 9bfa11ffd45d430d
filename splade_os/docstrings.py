"""Parameters that several public functions share are described once, and added to each docstring."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

_RETURNS = "\n\nReturns:"


def with_descriptions[Function: Callable[..., Any]](function: Function, descriptions: Mapping[str, str]) -> Function:
    """Extend a function's `Args` with each parameter that it takes and does not describe itself."""
    start, separator, end = inspect.cleandoc(function.__doc__ or "").partition(_RETURNS)
    start += "" if "Args:" in start else "\n\nArgs:"
    taken = inspect.signature(function).parameters
    lines = (f"{name}: {text}" for name, text in descriptions.items() if name in taken and f"    {name}: " not in start)
    wrapped = (textwrap.fill(line, 110, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines)
    function.__doc__ = "\n".join([start, *wrapped]) + separator + end
    return function

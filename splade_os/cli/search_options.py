"""The search options as command-line options. Their names and help come from `SearchOptions`."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.index.search.options import FUSIONS, MODES, SearchOptions

_ON_OR_OFF = {"on": True, "true": True, "off": False, "false": False}


class _Json(click.ParamType):  # type: ignore[type-arg]
    """JSON, or `@FILE` for a file of it. With `or_name`, a bare word is taken as a field's name."""

    name = "json"

    def __init__(self, or_name: bool = False):
        self._or_name = or_name

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if self._or_name and not value.lstrip().startswith(("{", "[", '"', "@")):
            return value
        try:
            return json.loads(Path(value[1:]).read_bytes() if value.startswith("@") else value)
        except OSError as error:
            self.fail(f"cannot read {value[1:]} ({error.strerror}).", param, ctx)
        except (ValueError, RecursionError) as error:
            self.fail(
                f"not JSON ({error}). Put it in single quotes, with double quotes inside, or use @FILE.", param, ctx
            )


class _Sort(_Json):
    """Also `price:desc,sku`, as the search API's URL takes it."""

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        sort = super().convert(value, param, ctx)
        if not isinstance(sort, str):
            return sort
        keys = (each.strip().partition(":") for each in sort.split(","))
        return [{name: order.lower()} if order else name for name, _, order in keys]


class _Cutoff(click.ParamType):  # type: ignore[type-arg]
    name = "on|off|share"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> bool | float:
        try:
            return float(value)
        except ValueError:
            if value.lower() not in _ON_OR_OFF:
                self.fail(f"{value!r} is not on, off, or a share such as 0.3.", param, ctx)
            return _ON_OR_OFF[value.lower()]


_FLAG = {"is_flag": True}
_FORMS: dict[str, dict[str, Any]] = {
    "k": {"flag": "-k", "type": click.IntRange(0)},
    "offset": {"type": click.IntRange(0)},
    "mode": {"type": click.Choice(MODES, case_sensitive=False)},
    "query_mode": {"type": options.QUERY_MODE},
    "exact": _FLAG | {"help": "Skip any tuned plan, and encode in fp32."},
    "fields": {"flag": "--select", "multiple": True, "metavar": "FIELD"},
    "passages": {"type": click.IntRange(0), "metavar": "N"},
    "highlight": _FLAG,
    "sort": {"type": _Sort(or_name=True), "metavar": "FIELD[:desc]"},
    "fusion": {"type": click.Choice(FUSIONS)},
    "weight": {"type": click.FloatRange(0, 1)},
    "cutoff": {"type": _Cutoff(), "is_flag": False, "flag_value": "on"},
    "total": _FLAG,
    "collapse": {"type": _Json(or_name=True), "metavar": "FIELD"},
    "routing": {},
}


def search_options(names: Collection[str] | None = None) -> options.Decorator:
    """The verb gets `search`: those of these options that were given, as keywords. By default it takes them all."""
    forms = {}
    for name, description in SearchOptions.descriptions().items():
        if names is None or name in names:
            default = getattr(SearchOptions, name)
            shown = f" [default: {default}]" if default else ""
            if name == "cutoff" and names is not None:
                # Only `search` has the options that turn it on.
                description = description.partition(" By default")[0]
            forms[name] = {"help": description.replace("`", "") + shown, **_FORMS.get(name, {"type": _Json()})}
    return options.group("search", forms)

"""Optional dependencies: whether they are installed, and the command that installs them."""

import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

from splade_os.errors import MissingExtraError

_DISTRIBUTION = "splade-os"
_MODULES = {
    "async": ("aiohttp",),
    "aws": ("botocore",),
    "ray": ("ray",),
    "serve": ("fastapi", "uvicorn"),
    "torch": ("torch", "transformers", "accelerate"),
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise `MissingExtraError`, with the install command, unless an extra is installed. Nothing is imported.

    Args:
        extra: `async`, `aws`, `ray`, `serve` or `torch`.
        purpose: What needs it, as the subject of a sentence: "Training".
    """
    if not has_extra(extra):
        raise MissingExtraError(f"{purpose} needs the {extra} extra. {how_to_install(extra)}")


def has_extra(extra: str) -> bool:
    """Whether every package of an extra can be found. Nothing is imported."""
    return all(map(_is_installed, _MODULES[extra]))


def how_to_install(extra: str) -> str:
    """A sentence with the command that adds an extra, from wherever this package was installed."""
    if arguments := _pip_arguments(extra):
        return f"Install it with: pip install {shlex.join(arguments)}"
    return f"Install it from a clone of {_DISTRIBUTION} with: pip install '.[{extra}]'"


def _is_installed(module: str) -> bool:
    if module in sys.modules:
        return sys.modules[module] is not None
    try:
        return find_spec(module) is not None
    except ImportError:
        return False


def _pip_arguments(extra: str) -> list[str] | None:
    """From the origin that pip recorded (PEP 610). The bare name would not do: the package is not on PyPI."""
    from importlib import metadata

    # A clone's own egg-info may be found first, and records no origin.
    records = (each.read_text("direct_url.json") for each in metadata.distributions(name=_DISTRIBUTION))
    try:
        origin = json.loads(next(filter(None, records), ""))
        url = urlsplit(origin["url"])
    except KeyError, TypeError, ValueError:
        return None
    vcs = origin.get("vcs_info")
    if url.scheme == "file" and not vcs:
        path = Path(unquote(url.path), origin.get("subdirectory", ""))
        editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, f"{path}[{extra}]"] if path.exists() else None
    # A user name, password or query may be a secret. The user `git` is how SSH hosts are addressed.
    user, _, host = url.netloc.rpartition("@")
    location = f"{url.scheme}://{'git@' if user == 'git' else ''}{host}{url.path}"
    if vcs:
        location = f"{vcs['vcs']}+{location}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        location += f"#subdirectory={subdirectory}"
    return [f"{_DISTRIBUTION}[{extra}] @ {location}"]

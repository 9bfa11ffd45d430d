"""Self-contained HTML. Every value is escaped, and no page holds a script."""

import uuid
from functools import cache
from typing import Any


def fragment(template: str, subject: Any) -> str:
    """Render `subject` for a notebook, where several fragments may share one page."""
    return _templates().get_template(f"{template}.html").render(scope=f"splade-{uuid.uuid4().hex[:8]}", it=subject)


def page(title: str, template: str, subject: Any) -> bytes:
    """Render `subject` as a whole HTML file."""
    html = _templates().get_template("page.html").render(title=title, body=fragment(template, subject))
    return html.encode(errors="replace")


@cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("splade_os", "pages")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)

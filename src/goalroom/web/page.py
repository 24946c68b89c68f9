"""The overview as HTML. The page is one response, so it asks for nothing but its own changes."""

import base64
import hashlib
from importlib.resources import files
from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from goalroom.core.coordination.goal_room import MAX_BODY_CHARS, Command
from goalroom.core.printable import plain
from goalroom.core.refusal import Refusal
from goalroom.core.seats import LEADERS
from goalroom.ops.views.overview import PHASES, Overview
from goalroom.web import drawing

PARTS = (
    "title", "tally", "attention", "goal", "plan", "team", "board", "merges", "timeline", "budgets",
    "targets", "proposals",
)  # fmt: skip
"""Each has a template in `parts/`, and an element of the page with that id."""


def _static(name: str) -> Markup:
    return Markup((files("goalroom.web") / "static" / name).read_text("utf-8"))


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _as_text(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_STYLE, _SCRIPT = _static("page.css"), _static("page.js")
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_templates = Environment(
    loader=PackageLoader("goalroom.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters["number"] = "{:,}".format
_templates.globals.update(
    style=_STYLE,
    script=_SCRIPT,
    drawing=drawing,
    commands=get_args(Command),
    max_reason=MAX_BODY_CHARS,
    leaders=LEADERS,
    phase_of={status: phase for phase, statuses in PHASES.items() for status in statuses},
)


def parts(overview: Overview | Refusal) -> dict[str, Markup]:
    """A refusal leaves the last good view in place, beneath a warning."""
    if isinstance(overview, Refusal):
        return {"trouble": _render("parts/trouble.html", refusal=overview)}
    rendered = {
        name: _render(f"parts/{name}.html", view=overview, progress=overview.progress) for name in PARTS
    }
    return rendered | {"trouble": Markup()}


def whole(overview: Overview) -> str:
    return _render("page.html", parts=parts(overview), project=overview.project)


def refused(refusal: Refusal) -> str:
    return _render("refused.html", refusal=refusal)


def _render(template: str, **values: object) -> Markup:
    return Markup(_templates.get_template(template).render(values))

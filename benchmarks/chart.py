"""The times of Goalroom and its peers on one logarithmic scale, as SVG."""

from collections.abc import Sequence
from math import ceil, floor, log10

from jinja2 import Template

from benchmarks.row import Row

LEFT, RIGHT = 400, 790

_SVG = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 960 {{ height }}" font-family="sans-serif" \
font-size="13">
<rect width="960" height="{{ height }}" rx="6" fill="#fff"/>
<text x="16" y="26" font-weight="bold"><tspan fill="#0969da">● Goalroom</tspan> \
<tspan fill="#bc4c00">◆ peer</tspan> <tspan font-weight="normal">(left is faster)</tspan></text>
{% for tick in ticks %}
<path d="M{{ x(tick) }} 34V{{ height - 10 }}" stroke="#e4e7eb"/>
<text x="{{ x(tick) }}" y="26" text-anchor="middle" fill="#59636e">{{ "%g" % tick }} ms</text>
{% endfor %}
{% for row in rows %}
{% set ours, theirs = x(row.ms[0]), x(row.ms[1]) %}
<g transform="translate(0 {{ 24 + 28 * loop.index }})">
<text x="16" y="4">{{ row.work | replace("`", "") }}</text>
<path d="M{{ ours }} 0H{{ theirs }}" stroke="#afb8c1" stroke-width="2"/>
<circle cx="{{ ours }}" r="6" fill="#0969da"/>
<path d="M{{ theirs }} -7l7 7-7 7-7-7z" fill="#bc4c00"/>
{% for at, other, words, ink in (ours, theirs, row.ours, "#0969da"), (theirs, ours, row.against, "#bc4c00") %}
<text x="{{ at + (11 if at > other else -11) }}" y="4" text-anchor="{{ 'start' if at > other else 'end' }}" \
fill="{{ ink }}">{{ words }}</text>
{% endfor %}
</g>
{% endfor %}
</svg>
"""


def draw(measured: Sequence[Row]) -> str:
    rows = [row for row in measured if row.ms]
    powers = [log10(ms) for row in rows for ms in row.ms]
    low, high = min(powers), max(powers)
    return Template(_SVG, autoescape=True, trim_blocks=True, keep_trailing_newline=True).render(
        rows=rows,
        height=48 + 28 * len(rows),
        ticks=[10**power for power in range(ceil(low), floor(high) + 1)],
        x=lambda ms: round(LEFT + (RIGHT - LEFT) * (log10(ms) - low) / (high - low)),
    )

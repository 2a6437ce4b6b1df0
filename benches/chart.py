"""The benchmark's headline as an SVG, on a log scale."""

import math
from pathlib import Path

_BARS = {
    "nginx": ("nginx, no translation", "#b8bec7"),
    "respgate": ("respgate", "#1f6feb"),
    "relay": ("codex-relay", "#7d8590"),
    "switchyard": ("Switchyard", "#7d8590"),
    "fallback": ("respgate, fallback", "#8cb8ff"),
    "litellm": ("LiteLLM", "#7d8590"),
}
_TITLES = {
    "live": "live agent turn",
    "agent": "agent turn, all at once",
    "small": "small request",
    "paced": "paced stream, per token",
}
_LEFT, _PER_DECADE, _ROW = 160, 92, 22


def draw(results, path):
    """Writes the headline workloads' costs to `path`, as an SVG bar chart."""
    shapes, top = [], 24
    for workload, title in _TITLES.items():
        shapes.append(
            f'<text x="12" y="{top}" font-weight="bold">{title}: µs of CPU, log scale</text>'
        )
        for name, (label, colour) in _BARS.items():
            if cost := results[workload].get(name):
                top, width = top + _ROW, math.log10(cost) * _PER_DECADE
                shapes += [
                    f'<text x="{_LEFT - 8}" y="{top}" text-anchor="end">{label}</text>',
                    f'<path d="M{_LEFT} {top - 5}h{width:.0f}" stroke="{colour}"/>',
                    f'<text x="{_LEFT + width + 6:.0f}" y="{top}">{cost:,.0f}</text>',
                ]
        top += 2 * _ROW
    frame = f'xmlns="http://www.w3.org/2000/svg" width="720" height="{top - _ROW}"'
    frame += ' font-family="sans-serif" font-size="13" stroke-width="16"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    Path(path).write_text("\n".join([f"<svg {frame}>", background, *shapes, "</svg>\n"]), "utf-8")

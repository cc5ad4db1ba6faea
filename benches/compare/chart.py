"""The speed-ups as bars on a logarithmic scale."""

import math
from html import escape

from figures import Row

LEFT, UNIT, STEP, TOP = 470, 160, 24, 44


def svg(rows: list[Row]) -> str:
    bars = [(row, row.speedup) for row in rows if row.speedup and row.goal]
    height = TOP + STEP * len(bars) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{height}" font-family="sans-serif" font-size="12">',
        f'<rect width="860" height="{height}" fill="#fff"/>',
        '<text x="10" y="20" font-size="14" font-weight="bold">How many times faster leasebox is, at the median</text>',
    ]
    for tick in 1, 2, 5, 10, 20, 50, 100:
        x = LEFT + UNIT * math.log10(tick)
        parts.append(f'<path d="M{x:.0f} {TOP - 6}V{height - 8}" stroke="#ddd"/>')
        parts.append(f'<text x="{x:.0f}" y="{TOP - 10}" text-anchor="middle" fill="#666">{tick}×</text>')
    for index, (row, speedup) in enumerate(bars):
        y, width = TOP + STEP * index, max(1, UNIT * math.log10(speedup))
        label = escape(f"{row.work} · {row.against.split(':')[0]}".replace("`", ""))
        colour = "#2b6cb0" if row.met else "#c05621"
        parts.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>')
        note = "" if row.met else f" (goal {row.goal})"
        parts.append(f'<text x="{LEFT + width + 5:.0f}" y="{y + 13}">{speedup:.1f}×{note}</text>')
    return "\n".join([*parts, "</svg>\n"])

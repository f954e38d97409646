"""What all Plotly figures share. They are JSON, which charts.js draws in the colours of the theme."""

import json
from datetime import UTC, datetime
from html import escape
from typing import Any

from scheduler_core.model.amounts import MILLI, is_bytes

LEGEND: dict[str, Any] = {
    "showlegend": True,
    "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
}


def chart(traces: list[dict[str, Any]], height: int, **layout: Any) -> str:
    common = {
        "height": height,
        "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
        "paper_bgcolor": colour("surface"),
        "plot_bgcolor": colour("surface"),
        "font": {"color": colour("muted"), "size": 11},
        "hoverlabel": {
            "bgcolor": colour("raised"),
            "bordercolor": colour("line-strong"),
            "font": {"color": colour("text"), "size": 12},
            "align": "left",
        },
    }
    return json.dumps({"data": traces, "layout": common | layout}, separators=(",", ":"))


def axis(**more: Any) -> dict[str, Any]:
    return {"gridcolor": colour("line"), "zeroline": False, "automargin": True, **more}


def time_axis() -> dict[str, Any]:
    formats = [
        {"dtickrange": [None, 59_999], "value": "%H:%M:%S"},
        {"dtickrange": [60_000, 86_399_999], "value": "%H:%M"},
        {"dtickrange": [86_400_000, None], "value": "%e %b"},
    ]
    return axis(type="date", tickangle=0, tickformatstops=formats, hoverformat="%e %b %H:%M:%S", ticklabelstandoff=4)


def axis_unit(resource: str, peak: int) -> tuple[int, str]:
    if not is_bytes(resource):
        return MILLI, ""
    return (2**40, " TiB") if peak >= 2**41 else (2**30, " GiB")


def colour(variable: str) -> dict[str, str]:
    return {"variable": variable}


def text(label: str) -> str:
    """Plotly reads markup in labels."""
    return escape(label, quote=False)


def lines(*labels: str) -> str:
    return "<br>".join(map(text, labels))


def moment(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T}"

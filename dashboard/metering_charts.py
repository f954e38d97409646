"""The charts of history and usage."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from django.utils.text import Truncator

from clusters.metering.history import History, Point
from clusters.metering.totals import HOUR
from clusters.models import AuditEntry
from dashboard import plotting
from dashboard.changes import difference
from dashboard.usage_table import Row
from scheduler_core.model.amounts import say_duration

_BARS = 12
_EDITS_IN_A_MARK = 5
_MARKS = 60  # Edits that are closer than this part of the axis share a mark.

Part = dict[str, Any]


def queue_history(history: History, resource: str) -> str | None:
    points = history.points
    if not any(point.observed for point in points):
        return None

    def amounts(figure: str) -> Callable[[Point], float]:
        return lambda point: getattr(point, figure).get(resource, 0)

    peak = max(amounts(figure)(point) for point in points if point.observed for figure in ("demand", "deserved"))
    unit, suffix = plotting.axis_unit(resource, int(peak))

    def line(figure: str, colour: str, dash: str = "solid") -> Part:
        return _steps(history, lambda point: amounts(figure)(point) / unit) | {
            "name": figure.capitalize(),
            "hovertemplate": f"%{{y:,.4~r}}{suffix}",
            "line": {"shape": "hv", "color": plotting.colour(colour), "width": 1.5, "dash": dash},
        }

    allocated = line("allocated", "blue") | {"legendgroup": "allocated"}
    in_line = _steps(history, lambda point: point.in_line or 0) | {
        "name": "Jobs in line",
        "yaxis": "y3",
        "hovertemplate": "%{y:,.3~r}",
        "line": {"shape": "hv", "color": plotting.colour("violet"), "width": 1.5},
    }
    traces = [_area(allocated), allocated, line("demand", "muted", "dot"), line("deserved", "text")]
    waits, wait_suffix = _waits(history)
    fixed = {"rangemode": "tozero", "fixedrange": True}
    small = fixed | {"domain": [0, 0.22], "nticks": 3, "tickmode": "auto"}
    marks, gaps = _marks(history), _gaps(history)
    return plotting.chart(
        [*traces, waits, in_line],
        320,
        xaxis=plotting.time_axis() | {"anchor": "y2", "range": [*map(plotting.moment, (history.start, history.end))]},
        yaxis=plotting.axis(domain=[0.31, 0.96], ticksuffix=f"{suffix} ", **fixed),
        yaxis2=plotting.axis(ticksuffix=f"{wait_suffix} ", **small),
        yaxis3=plotting.axis(
            overlaying="y2",
            side="right",
            showgrid=False,
            tickprefix=" ",
            tickfont={"color": plotting.colour("violet-text")},
            **small,
        ),
        shapes=[*gaps, *(_upright(mark["x"], mark["x"], "line", line=_dashed()) for mark in marks)],
        annotations=marks,
        hovermode="x unified",
        hoversubplots="axis",
        hoverdistance=-1,
        **plotting.LEGEND,
    )


def _steps(history: History, value: Callable[[Point], float]) -> Part:
    """A line that holds each value to the end of its step, and breaks at a gap."""
    corners: list[tuple[int, float | None]] = []
    for point in [*history.points, Point(history.end, 0)]:
        if point.observed:
            corners.append((point.at, value(point)))
        elif corners and corners[-1][1] is not None:
            corners += [(point.at, corners[-1][1]), (point.at, None)]
    return {"x": [plotting.moment(at) for at, _ in corners], "y": [y for _, y in corners], "mode": "lines"}


def _area(line: Part) -> Part:
    """Plotly would fill a line's own area straight across its gaps."""
    fill = {"fill": "tozeroy", "fillcolor": plotting.colour("blue-soft"), "line": {"shape": "hv", "width": 0}}
    unnamed = {"name": "", "hovertemplate": "", "hoverinfo": "skip", "showlegend": False}
    return line | fill | unnamed | {"y": [y or 0 for y in line["y"]]}


def _waits(history: History) -> tuple[Part, str]:
    waits = [(point.at, point.mean_wait, point.starts) for point in history.points if point.mean_wait is not None]
    longest = max((wait for _, wait, _ in waits), default=0)
    unit, suffix = (HOUR, "h") if longest >= 2 * HOUR else (60, "m") if longest >= 120 else (1, "s")
    return {
        "type": "bar",
        "name": "Mean wait",
        "yaxis": "y2",
        "x": [plotting.moment(at) for at, _, _ in waits],
        "y": [wait / unit for _, wait, _ in waits],
        "offset": 0,
        "width": history.step * 900,
        "hovertext": [f"{say_duration(wait)} ({starts:,} started)" for _, wait, starts in waits],
        "hovertemplate": "%{hovertext}",
        "marker": {"color": plotting.colour("amber"), "line": {"width": 0}},
    }, suffix


def _gaps(history: History) -> list[Part]:
    shapes = []
    for observed, run in groupby(history.points, key=lambda point: bool(point.observed)):
        points = list(run)
        if not observed:
            start, end = map(plotting.moment, (points[0].at, min(points[-1].at + history.step, history.end)))
            label = {"text": "No record" if len(points) * 6 > len(history.points) else ""}
            shapes.append(
                _upright(start, end, "rect", fillcolor=plotting.colour("sunken"), line={"width": 0}, label=label)
            )
    return shapes


def _upright(start: str, end: str, kind: str, **more: Any) -> Part:
    return {"type": kind, "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 0.96, "layer": "between", **more}


def _dashed() -> Part:
    return {"color": plotting.colour("idle"), "width": 1, "dash": "3px,3px"}


def _marks(history: History) -> list[Part]:
    width = max((history.end - history.start) // _MARKS, 1)
    groups = [list(edits) for _, edits in groupby(history.edits, key=lambda edit: (edit.clock or 0) // width)]
    return [
        {
            "x": plotting.moment(min(edits[0].clock or 0, history.end)),
            "y": 0.98,
            "yref": "paper",
            "yanchor": "middle",
            "xanchor": "center",
            "text": "\N{BLACK DIAMOND}",
            "font": {"color": plotting.colour("accent"), "size": 13},
            "showarrow": False,
            "hovertext": plotting.lines(
                *(line for edit in edits[:_EDITS_IN_A_MARK] for line in _say_edit(edit)),
                *([f"and {len(edits) - _EDITS_IN_A_MARK} more"] if len(edits) > _EDITS_IN_A_MARK else []),
            ),
        }
        for edits in groups
    ]


def _say_edit(edit: AuditEntry) -> list[str]:
    done = {"create": "created", "delete": "deleted"}.get(edit.action, "edited")
    changes = difference(edit).lines if edit.before and edit.after else []
    return [
        f"{edit.target} {done}{f' by {edit.actor}' if edit.actor else ''}",
        *(f"  {change.field}: {change.before} \N{RIGHTWARDS ARROW} {change.after}" for change in changes),
    ]


def usage_bars(rows: Sequence[Row], unit: str) -> str | None:
    """The rows that used or deserved the most."""
    rows = sorted(rows, key=lambda row: -max(row.used, row.deserved or 0))[:_BARS]
    if not any(row.used or row.deserved for row in rows):
        return None

    def series(name: str, hours: list[float], **more: Any) -> Part:
        return {
            "name": name,
            "x": hours,
            "y": list(range(len(rows))),
            "text": [plotting.text(row.name) for row in rows],
            "hovertemplate": f"%{{text}}<br>{name}: %{{x:,.4~r}} {plotting.text(unit)}<extra></extra>",
            **more,
        }

    def bars(name: str, hours: list[float], colour: str) -> Part:
        marker = {"color": plotting.colour(colour), "line": {"width": 0}}
        return series(name, hours, type="bar", orientation="h", width=0.55, marker=marker, textposition="none")

    traces = [bars("Used", [row.used for row in rows], "blue")]
    if rows[0].deserved is not None:
        tick = {"symbol": "line-ns", "size": 12, "line": {"color": plotting.colour("text"), "width": 2}}
        traces = [
            bars("Used within entitlement", [max(row.used - (row.borrowed or 0), 0) for row in rows], "blue"),
            bars("Borrowed, above entitlement", [row.borrowed or 0 for row in rows], "amber"),
            bars("Lent", [row.lent or 0 for row in rows], "blue-soft"),
            series("Deserved", [row.deserved or 0 for row in rows], mode="markers", marker=tick),
        ]
    names = plotting.axis(range=[len(rows) - 0.5, -0.5], fixedrange=True, showgrid=False, ticklabelstandoff=8)
    names |= {
        "tickvals": list(range(len(rows))),
        "ticktext": [plotting.text(Truncator(r.name).chars(22)) for r in rows],
    }
    hours = plotting.axis(fixedrange=True, rangemode="tozero", tickangle=0)
    return plotting.chart(traces, 76 + 24 * len(rows), xaxis=hours, yaxis=names, barmode="stack", **plotting.LEGEND)

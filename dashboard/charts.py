"""The charts of queues, jobs and nodes."""

import math
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from django.utils.text import Truncator

from clusters.models import JobRow
from clusters.queries import Branch
from clusters.stories import Doing, Span, spans
from dashboard import plotting
from dashboard.marks import Marker
from dashboard.pages import Page
from dashboard.waterfall import falls
from scheduler_core.model.amounts import resource_label, say, say_duration
from scheduler_core.whatif.explanation import Level, measure

_SLIVER = 120  # A share below 1/120 of the whole is no thicker than the gap beside it.
_NAMED_JOBS = 15
_FEWEST_ROWS = 3  # In less height, Plotly shrinks the margins and cuts the times off.
_SPAN_COLOURS = {Doing.WAITING: "amber", Doing.RUNNING: "blue", Doing.EVICTED: "violet", Doing.SUSPENDED: "idle"}
# Shapes differ too, for those who cannot tell red from green.
_ENDS = {"Completed": ("circle", "green"), "Failed": ("x", "red"), "Terminated": ("square", "red")}


def share_icicle(page: Page, root: Branch, marker: Marker) -> str | None:
    resource = page.resource
    whole = root.queue.deserved.get(resource, 0)
    queues = [b.queue for b in root.walk() if b.queue.deserved.get(resource, 0) * _SLIVER > whole]
    if not queues:
        return None
    values, marks = [queue.deserved[resource] for queue in queues], [marker(queue) for queue in queues]
    # Only leaves take the colour of a mark, or one busy team would tint a whole branch.
    fills = [
        next((f"{mark.tone}-soft" for mark in found if mark.tone != "grey"), "blue-soft") if queue.leaf else "branch"
        for queue, found in zip(queues, marks, strict=True)
    ]
    trace = {
        "type": "icicle",
        "ids": [queue.name for queue in queues],
        "parents": [queue.parent for queue in queues],
        "labels": [plotting.text(queue.name) for queue in queues],
        "values": values,
        "text": [f"{value / whole:.0%}" if value * 7 > whole else "" for value in values],
        "textinfo": "label+text",
        "hovertext": [
            plotting.lines(queue.name, f"{say(resource, value)} · {value / whole:.0%}", *(mark.label for mark in found))
            for queue, value, found in zip(queues, values, marks, strict=True)
        ],
        "customdata": [page.url("queue", queue.name) for queue in queues],
        "marker": {"colors": [plotting.colour(fill) for fill in fills], "line": {"width": 0}},
        "textfont": {"color": plotting.colour("text"), "size": 10.5},
        "textposition": "middle left",
        "branchvalues": "total",
        "hoverinfo": "text",
        "leaf": {"opacity": 1},
        "pathbar": {"visible": False},
        "tiling": {"pad": 2},
        "sort": False,
    }
    return plotting.chart([trace], 280, uniformtext={"minsize": 9, "mode": "hide"})


def share_waterfall(page: Page, levels: Sequence[Level]) -> str:
    rows, amount = list(falls(levels)), measure(levels, page.resource)
    fills = {"total": "blue-mid", "away": "idle", "result": "blue"}
    amounts = [("\N{MINUS SIGN}" if row.kind == "away" else "") + amount(row.amount) for row in rows]
    labels = [plotting.text(Truncator(row.label).chars(20)) for row in rows]
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(rows))),
        "base": [row.start for row in rows],
        "x": [row.amount for row in rows],
        "text": list(map(plotting.text, amounts)),
        "textposition": "outside",
        "cliponaxis": False,
        "constraintext": "none",
        "hovertext": [plotting.lines(row.label, said, row.note) for row, said in zip(rows, amounts, strict=True)],
        "hoverinfo": "text",
        "customdata": [row.queue and page.url("queue", row.queue) for row in rows],
        "marker": {"color": [plotting.colour(fills[row.kind]) for row in rows]},
        "width": 0.7,
    }
    ticks = [label if row.kind == "away" else f"<b>{label}</b>" for row, label in zip(rows, labels, strict=True)]
    y_axis = plotting.axis(range=[len(rows) - 0.5, -0.5], fixedrange=True, showgrid=False, ticklabelstandoff=8)
    y_axis |= {"tickvals": list(range(len(rows))), "ticktext": ticks}
    x_axis = {"visible": False, "fixedrange": True, "range": [0, rows[0].amount or 1]}
    return plotting.chart(
        [trace], 24 * len(rows) + 4, xaxis=x_axis, yaxis=y_axis, margin={"l": 0, "r": 96, "t": 0, "b": 0}
    )


def job_timeline(page: Page, jobs: Sequence[JobRow]) -> str | None:
    """How each job spent its time, and how it ended."""
    lives, named = spans(page.cluster, jobs, page.now), len(jobs) <= _NAMED_JOBS
    drawn = [(row, job, span) for row, job in enumerate(jobs) for span in lives[job.key]]
    bars = [
        _bars(page, doing, found)
        for doing in Doing
        if (found := [(row, job, span) for row, job, span in drawn if span.doing == doing])
    ]
    bars += [
        _ends(page, phase, ended, 10 if named else 6)
        for phase in _ENDS
        if (ended := [(row, job, job.finished) for row, job in enumerate(jobs) if job.phase == phase and job.finished])
    ]
    y_axis = plotting.axis(
        visible=named, range=[len(jobs) - 0.5, -0.5], fixedrange=True, showgrid=False, ticklabelstandoff=8
    )
    y_axis |= {
        "tickvals": list(range(len(jobs))),
        "ticktext": [plotting.text(Truncator(job.name).chars(24)) for job in jobs],
    }
    height = 56 + 18 * max(len(jobs), _FEWEST_ROWS) if named else 260
    return (
        plotting.chart(bars, height, xaxis=plotting.time_axis(), yaxis=y_axis, barmode="overlay", **plotting.LEGEND)
        if bars
        else None
    )


def _bars(page: Page, doing: Doing, found: Sequence[tuple[int, JobRow, Span]]) -> dict[str, Any]:
    return {
        "type": "bar",
        "orientation": "h",
        "name": doing,
        "y": [row for row, _, _ in found],
        "base": [plotting.moment(span.start) for _, _, span in found],
        "x": [(span.end - span.start) * 1000 for _, _, span in found],
        "hovertext": [plotting.lines(job.key, f"{doing} · {say_duration(s.end - s.start)}") for _, job, s in found],
        "customdata": [page.url("job", job.key) for _, job, _ in found],
        "hoverinfo": "text",
        "marker": {"color": plotting.colour(_SPAN_COLOURS[doing])},
        "width": 0.65,
    }


def _ends(page: Page, phase: str, ended: Sequence[tuple[int, JobRow, int]], size: int) -> dict[str, Any]:
    symbol, colour = _ENDS[phase]
    outline = {"color": plotting.colour("surface"), "width": 1}
    return {
        "type": "scatter",
        "mode": "markers",
        "name": phase,
        "y": [row for row, _, _ in ended],
        "x": [plotting.moment(at) for _, _, at in ended],
        "hovertext": [plotting.lines(job.key, phase) for _, job, _ in ended],
        "customdata": [page.url("job", job.key) for _, job, _ in ended],
        "hoverinfo": "text",
        "marker": {"symbol": symbol, "size": size, "color": plotting.colour(colour), "line": outline},
        "cliponaxis": False,
    }


def node_heat_map(page: Page, nodes: Sequence[tuple[str, int]]) -> str:
    """`nodes` are names, each with the percentage of the page's resource that is allocated."""
    columns = math.ceil(math.sqrt(len(nodes) * 4))
    base = page.url("nodes")

    def grid(cells: list[Any]) -> list[list[Any]]:
        cells = cells + [None] * (-len(cells) % columns)
        return [cells[start : start + columns] for start in range(0, len(cells), columns)]

    trace = {
        "type": "heatmap",
        "z": grid([percent for _, percent in nodes]),
        "text": grid([plotting.text(name) for name, _ in nodes]),
        "customdata": grid([f"{base}{quote(name)}/" for name, _ in nodes]),
        "hovertemplate": f"%{{text}}<br>%{{z}}% of its {plotting.text(resource_label(page.resource))}<extra></extra>",
        "hoverongaps": False,
        "colorscale": [[0, plotting.colour("sunken")], [1, plotting.colour("blue")]],
        "zmin": 0,
        "zmax": 100,
        "showscale": False,
        "xgap": 1,
        "ygap": 1,
    }
    hidden = {"visible": False, "fixedrange": True}
    return plotting.chart([trace], 300, xaxis=hidden, yaxis=hidden | {"autorange": "reversed"})

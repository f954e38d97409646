"""A simulation as one HTML file that needs no network."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import plotly.graph_objects as go
from msgspec.structs import replace
from plotly.offline import get_plotlyjs
from plotly.subplots import make_subplots

from scheduler_core.model.amounts import MILLI, display_order, is_accelerator, is_bytes, resource_label, say_duration
from scheduler_core.model.objects import ROOT
from scheduler_core.sandbox.record import Record, Sample

escape = partial(html.escape, quote=False)  # Plotly would show `&quot;` as it is, and no name goes in an attribute.

_MOST_QUEUES = 30
_MOST_JOBS = 150
_MOST_POINTS = 1500
_MOST_EVICTIONS = 200
_COLUMNS = 3
_BLUE, _GREY, _RED, _INK, _LINE = "#5272e8", "#c9ced8", "#d93f45", "#171b23", "#e4e7ec"
_FONT = "system-ui, sans-serif"
_STYLE = f"""
body {{ margin: 0 auto; max-width: 1180px; padding: 24px; background: #f6f7f9; color: {_INK}; font: 14px/1.5 {_FONT} }}
h1 {{ font-size: 22px }} h2 {{ font-size: 16px; margin: 0 }} p, dt, th {{ color: #5a6372 }} p {{ margin: 2px 0 10px }}
section, dl div {{ background: #fff; border: 1px solid {_LINE}; border-radius: 8px; padding: 14px 18px }}
section {{ margin-top: 16px; overflow-x: auto }} dl {{ display: flex; flex-wrap: wrap; gap: 12px }}
dl div {{ flex: auto }} dd {{ margin: 0; font-weight: 600 }} table {{ width: 100%; border-collapse: collapse }}
th, td {{ padding: 5px 12px 5px 0; border-top: 1px solid {_LINE}; text-align: left }} th {{ border: 0 }}
"""


def render(record: Record) -> str:
    axis = _TimeAxis(record)
    tiles = "".join(f"<div><dt>{label}</dt><dd>{escape(value)}</dd></div>" for label, value in record.summary())
    sections = [_shares(record, axis), _timeline(record, axis), _waits(record, axis), _evictions(record)]
    titles, *queues = record.comparison()
    if len(queues) > 1:
        note = "A wait lasts until a job's first start, and a delay until the start of the run that finished. "
        table = _table(map(escape, titles), queues[:_MOST_JOBS])
        sections.insert(0, _section("Queues", note + _cut(len(queues), _MOST_JOBS, "first"), table))
    if stuck := [(job.job, job.queue, job.waits_because.message) for job in record.jobs.values() if job.waits_because]:
        table = _table(("Job", "Queue", "Why"), stuck[:_MOST_JOBS])
        sections.append(_section("Still waiting at the end", _cut(len(stuck), _MOST_JOBS, "first"), table))
    if record.warnings:
        sections.insert(0, _section("Warnings", "", "".join(f"<div>{escape(text)}</div>" for text in record.warnings)))
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><title>Apportion simulation</title>'
        f"<style>{_STYLE}</style><script>{get_plotlyjs()}</script></head>"
        f"<body><h1>Apportion simulation</h1><dl>{tiles}</dl>{''.join(sections)}</body></html>"
    )


class _TimeAxis:
    def __init__(self, record: Record) -> None:
        self._start, length = record.start, record.end - record.start
        units = ((86400, "days"), (3600, "hours"), (60, "minutes"))
        self.seconds, self.unit = next((unit for unit in units if length >= 3 * unit[0]), (1, "seconds"))
        # A little past the end, so that what holds from the last instant on can be seen.
        self.end = record.end + max(length // 50, 1)

    def __call__(self, at: int) -> float:
        return round((at - self._start) / self.seconds, 5)


def _shares(record: Record, axis: _TimeAxis) -> str:
    title = "Allocation against deserved"
    busy = {name: own for name, own in record.samples.items() if any(each.allocated or each.deserved for each in own)}
    resources = display_order(resource for sample in busy.get(ROOT, ()) for resource in sample.deserved)
    if not resources:
        return _section(title, "No queue deserved anything in this run.", "")
    names = ([name for name in busy if name != ROOT] or [ROOT])[:_MOST_QUEUES]
    columns = min(_COLUMNS, len(names))
    rows = -(-len(names) // columns)
    figure = make_subplots(rows, columns, subplot_titles=list(map(escape, names)), vertical_spacing=0.32 / rows)
    users = Counter(resource for name in names for resource in {key for each in busy[name] for key in each.deserved})
    first = max(resources, key=lambda resource: (users[resource], is_accelerator(resource)))
    for index, name in enumerate(names):
        for resource in resources:
            for trace in _share_traces(busy[name], resource, axis):
                trace.update(visible=resource == first, showlegend=index == 0, meta=resource)
                figure.add_trace(trace, row=index // columns + 1, col=index % columns + 1)
    buttons = [
        {
            "label": escape(resource_label(resource)) + (" (GiB)" if is_bytes(resource) else ""),
            "method": "restyle",
            "args": ["visible", [trace.meta == resource for trace in figure.data]],
        }
        for resource in resources
    ]
    menu = {"type": "buttons", "direction": "right", "buttons": buttons, "active": resources.index(first)}
    figure.update_layout(
        updatemenus=[menu | {"x": 0, "xanchor": "left", "y": 1, "yanchor": "bottom", "pad": {"b": 30}}]
    )
    figure.update_xaxes(matches="x", range=[0, axis(axis.end)]).update_yaxes(rangemode="tozero")
    figure.update_annotations(font_size=13)
    note = f"Time is in {axis.unit}. Above the line a queue borrows; below it, the queue is short of its share. "
    return _section(title, note + _cut(len(busy) - 1, _MOST_QUEUES, "first"), _chart(figure, 110 + 180 * rows, top=80))


def _share_traces(samples: list[Sample], resource: str, axis: _TimeAxis) -> list[Any]:
    shown = [*samples[:: len(samples) // _MOST_POINTS + 1], samples[-1], replace(samples[-1], at=axis.end)]
    scale = 2**30 if is_bytes(resource) else MILLI
    styles: dict[str, dict[str, object]] = {
        "allocated": {"fill": "tozeroy", "fillcolor": "rgba(82,114,232,.3)", "line": {"color": _BLUE, "width": 1}},
        "deserved": {"line": {"color": _INK, "width": 1.5, "dash": "dot"}},
    }
    return [
        go.Scatter(
            x=[axis(sample.at) for sample in shown],
            y=[round(getattr(sample, figure).get(resource, 0) / scale, 3) for sample in shown],
            name=figure.capitalize(),
            legendgroup=figure,
            mode="lines",
            line_shape="hv",
            **style,
        )
        for figure, style in styles.items()
    ]


def _timeline(record: Record, axis: _TimeAxis) -> str:
    jobs = list(record.jobs.values())[:_MOST_JOBS]
    if not jobs:
        return _section("Jobs", "There were no jobs.", "")
    spans = defaultdict(list)
    for job in jobs:
        since: int | None = job.submitted
        for start, stop in job.runs:
            spans["Waiting"].append((job, job.submitted if since is None else since, start))
            spans["Running"].append((job, start, axis.end if stop is None else stop))
            since = stop
        if since is not None:
            spans["Waiting"].append((job, since, axis.end if job.finished is None else job.finished))
    figure = go.Figure()
    for name, colour in (("Waiting", _GREY), ("Running", _BLUE)):
        bars = [(job, start, stop) for job, start, stop in spans[name] if stop > start]
        figure.add_bar(
            name=name,
            orientation="h",
            marker={"color": colour, "line": {"color": "white", "width": 1}},
            y=[escape(job.job) for job, _, _ in bars],
            base=[axis(start) for _, start, _ in bars],
            x=[(stop - start) / axis.seconds for _, start, stop in bars],
            hovertext=[
                escape(f"{job.job} in {job.queue}: {name.lower()} for {say_duration(min(stop, record.end) - start)}")
                for job, start, stop in bars
            ],
            hoverinfo="text",
        )
    shown = {job.job for job in jobs}
    for name, symbol in (("Evicted", "triangle-down"), ("Failed", "x")):
        marks = {(event.at, event.job): event for event in record.events if event.type == name and event.job in shown}
        figure.add_scatter(
            name=name,
            mode="markers",
            marker={"color": _RED, "symbol": symbol, "size": 11, "line": {"color": "white", "width": 1}},
            x=[axis(at) for at, _ in marks],
            y=[escape(job) for _, job in marks],
            hovertext=[escape(event.message) for event in marks.values()],
            hoverinfo="text",
        )
    order = [escape(job.job) for job in jobs]
    figure.update_layout(barmode="overlay", bargap=0.25, showlegend=True)
    figure.update_xaxes(title=axis.unit, range=[0, axis(axis.end)])
    figure.update_yaxes(type="category", categoryarray=order, range=[len(jobs) - 0.5, -0.5], dtick=1, showgrid=False)
    return _section("Jobs", _cut(len(record.jobs), _MOST_JOBS, "first"), _chart(figure, 100 + 20 * len(jobs)))


def _waits(record: Record, axis: _TimeAxis) -> str:
    waits = defaultdict(list)
    for job in record.jobs.values():
        if job.started is not None:
            waits[job.queue].append((job.started - job.submitted) / axis.seconds)
    if not any(map(any, waits.values())):
        return _section("Waits", "Every job that started did so at once." if waits else "No job started.", "")
    queues = sorted(waits, key=lambda queue: -max(waits[queue]))[:_MOST_QUEUES]
    figure = go.Figure()
    for queue in queues:
        points = "all" if len(waits[queue]) <= _MOST_JOBS else False
        figure.add_box(
            x=waits[queue], name=escape(queue), boxpoints=points, pointpos=0, marker_color=_BLUE, line_width=1
        )
    figure.update_layout(showlegend=False).update_xaxes(title=axis.unit, rangemode="tozero")
    figure.update_yaxes(type="category", autorange="reversed")
    note = "From submission to first start, by queue. " + _cut(len(waits), _MOST_QUEUES, "slowest")
    return _section("Waits", note, _chart(figure, 80 + 36 * len(queues), top=10))


def _evictions(record: Record) -> str:
    losses = defaultdict(list)
    for at, item in record.evictions:
        losses[at, item.job, item.queue, item.reason.replace("_", " "), item.for_job or ""].append(item.run_time_lost)
    if not losses:
        return _section("Evictions", "Nobody was evicted.", "")
    rows = [
        (say_duration(at - record.start), *facts, len(lost), say_duration(sum(lost)))
        for (at, *facts), lost in list(losses.items())[:_MOST_EVICTIONS]
    ]
    table = _table(("At", "Job", "Queue", "Rule", "For", "Pods", "Pod run time lost"), rows)
    return _section("Evictions", _cut(len(losses), _MOST_EVICTIONS, "first"), table)


def _chart(figure: Any, height: int, top: int = 30) -> str:
    figure.update_layout(
        template="plotly_white",
        height=height,
        margin={"l": 10, "r": 10, "t": top, "b": 40},
        font={"family": _FONT, "size": 12, "color": _INK},
        legend={"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yref": "container", "yanchor": "top"},
    )
    config = {"displayModeBar": False, "showSendToCloud": False, "responsive": True}
    return str(figure.to_html(full_html=False, include_plotlyjs=False, config=config, default_height=f"{height}px"))


def _section(title: str, note: str, body: str) -> str:
    return f"<section><h2>{title}</h2><p>{note}</p>{body}</section>"


def _table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = "".join(f"<th>{title}</th>" for title in titles)
    body = "".join("<tr>" + "".join(f"<td>{escape(str(cell))}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cut(count: int, most: int, which: str) -> str:
    return f"The {which} {most} of {count:,} are shown." if count > most else ""

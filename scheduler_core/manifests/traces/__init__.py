"""Reads a trace, which is a CSV with a row for each job, into PodGroups and pods."""

from scheduler_core.manifests.traces.jobs import with_traces
from scheduler_core.manifests.traces.table import is_trace

__all__ = ["is_trace", "with_traces"]

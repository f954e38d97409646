"""Reads and writes a Queue's `apportion/node-pools`: its weight and limits in single node pools, as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from scheduler_core.manifests import values
from scheduler_core.manifests.problems import Notes, not_one_of, quote
from scheduler_core.model.amounts import Amounts
from scheduler_core.model.node_pools import MOST_POOLS
from scheduler_core.model.objects import AMOUNT_FIELDS, NO_POOL_SETTINGS, PoolSettings

NODE_POOLS = "apportion/node-pools"
POOL_FIELDS = ("weight", *AMOUNT_FIELDS)
MOST_NAMED = 2 * MOST_POOLS
_FIELD = f"metadata.annotations[{NODE_POOLS}]"
_EXAMPLE = '{"H100": {"weight": 2, "capability": {"nvidia.com/gpu": "16"}}}'


def read(text: str, notes: Notes) -> dict[str, PoolSettings]:
    """A slip costs a warning, and only the setting that it is in."""
    try:
        given = msgspec.json.decode(text.strip() or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        notes.warn(_FIELD, f"it is ignored: {error}. Write it like {_EXAMPLE}.")
        return {}
    if len(given) > MOST_NAMED:
        notes.warn(_FIELD, f"it is ignored: it names {len(given):,} node pools, and the limit is {MOST_NAMED}.")
        return {}
    found = {name: _settings(name, given[name], notes) for name in sorted(given)}
    return {name: settings for name, settings in found.items() if settings != NO_POOL_SETTINGS}


def typed(pools: Mapping[str, PoolSettings]) -> dict[str, dict[str, Any]]:
    """As they would be set again."""
    found: dict[str, dict[str, Any]] = {}
    for name, own in pools.items():
        found[name] = {} if own.weight is None else {"weight": own.weight}
        for field in AMOUNT_FIELDS:
            if amounts := getattr(own, field):
                found[name][field] = {resource: values.format_quantity(resource, n) for resource, n in amounts.items()}
    return found


def edit_path(pool: str, setting: str) -> str:
    """The name under which one setting is edited: `node_pools.H100.capability.cpu`. With no pool, the plain one's."""
    return f"node_pools.{pool}.{setting}" if pool else setting


def by_path(pools: Mapping[str, Mapping[str, Any]]) -> dict[str, object]:
    """What `typed` gives, with each setting under its `edit_path`."""
    found: dict[str, object] = {}
    for name, own in pools.items():
        found |= {edit_path(name, "weight"): own["weight"]} if "weight" in own else {}
        for field in AMOUNT_FIELDS:
            found |= {edit_path(name, f"{field}.{resource}"): text for resource, text in own.get(field, {}).items()}
    return found


def written(pools: Mapping[str, PoolSettings]) -> str | None:
    return json.dumps(typed(pools)) if pools else None


def _settings(name: str, given: object, notes: Notes) -> PoolSettings:
    def ignore(what: str, cause: object) -> None:
        notes.warn(_FIELD, f"{what} is ignored: {cause}")

    try:
        values.parse_pool_name(name)
        if not isinstance(given, dict):
            raise ValueError(f"{quote(given)} is not a set of settings. Write it like {_EXAMPLE}.")
    except ValueError as error:
        ignore(f"the node pool {quote(name)}", error)
        return NO_POOL_SETTINGS
    found: dict[str, Any] = {}
    for field, value in given.items():
        try:
            if field not in POOL_FIELDS:
                raise ValueError(not_one_of(field, POOL_FIELDS))
            if value is not None:
                is_weight = field == "weight"
                found[field] = values.parse_weight(value) if is_weight else _amounts(name, field, value, notes)
        except ValueError as error:
            ignore(f"{quote(field)} of {name}", error)
    return PoolSettings(**found)


def _amounts(name: str, field: str, given: object, notes: Notes) -> Amounts:
    if not isinstance(given, dict):
        raise ValueError(f"{quote(given)} does not say which resource it is for, such as cpu or nvidia.com/gpu.")
    found = {}
    for resource in sorted(resource for resource in given if given[resource] is not None):
        where = f"{quote(resource)} in the {field} of {name}"
        try:
            amount = values.parse_quantity(values.parse_resource_name(resource), given[resource])
        except ValueError as error:
            notes.warn(_FIELD, f"{where} is ignored: {error}")
            continue
        if slip := values.resource_slip(resource) or values.unit_slip(resource, given[resource]):
            notes.warn(_FIELD, f"{where}: {slip}")
        if amount or field == "capability":
            found[resource] = amount
    return found

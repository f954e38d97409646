"""Every write. Each service checks permission, validates, writes and audits; see `clusters.errors` for refusals."""

from clusters.services.accounts import (
    FIRST_ADMIN,
    create_sign_in_link,
    create_token,
    ensure_first_admin,
    redeem_sign_in_link,
    set_role,
)
from clusters.services.controls import MAX_SPEED, create_demo, create_sandbox, set_clock, set_evictions
from clusters.services.jobs import command_job, delete_job
from clusters.services.manifests import Applied, apply_manifest
from clusters.services.queues import create_queue, delete_queue, edit_queue

__all__ = [
    "FIRST_ADMIN",
    "MAX_SPEED",
    "Applied",
    "apply_manifest",
    "command_job",
    "create_demo",
    "create_queue",
    "create_sandbox",
    "create_sign_in_link",
    "create_token",
    "delete_job",
    "delete_queue",
    "edit_queue",
    "ensure_first_admin",
    "redeem_sign_in_link",
    "set_clock",
    "set_evictions",
    "set_role",
]

"""What a failed request means: whether to try again, and what to tell the user."""

import logging
import random
import re
import time
from typing import Any

from opensearchpy import exceptions

from splade_os.errors import ClusterError

log = logging.getLogger(__name__)

CLOSED = "index_closed_exception"
# As OpenSearch and Elasticsearch name a missing permission.
_DENIED = re.compile(r"no permissions for \[(.+?)\] and User|action \[(.+?)\] is unauthorized")
_TRANSIENT_STATUSES = (429, 502, 503, 504)
_TRANSIENT_KINDS = (
    "no_shard_available_action_exception",
    "unavailable_shards_exception",
    "illegal_index_shard_state_exception",
    "shard_not_found_exception",
    "node_closed_exception",
    "node_disconnected_exception",
    "node_not_connected_exception",
    "already_closed_exception",
    "rejected_execution_exception",
    "es_rejected_execution_exception",
    "task_cancelled_exception",
    "search_context_missing_exception",
    "circuit_breaking_exception",
)


def from_response(status: int | None, error: Any, gateway_said: str = "") -> ClusterError:
    """Only a structured reason is repeated: a proxy's page may echo credentials.

    Args:
        status: The HTTP status, if there was one.
        error: The `error` of the cluster's answer.
        gateway_said: The message of Amazon's gateway or of Dashboards, cleared of secrets.
    """
    error = error if isinstance(error, dict) else {}
    cause = (error.get("root_cause") or [error])[0]
    kind, reason = cause.get("type", ""), cause.get("reason") or ""
    if deeper := error.get("caused_by", {}).get("reason"):
        reason = reason if deeper in reason else f"{reason}: {deeper}"
    said = f"{kind}: {reason[:600]}" if kind else f"HTTP {status}{gateway_said and ': '}{gateway_said}"
    transient = status in _TRANSIENT_STATUSES or kind in _TRANSIENT_KINDS
    if kind == CLOSED or (kind == "cluster_block_exception" and re.search("index closed|preparing to close", reason)):
        # Changing an analyzer or restoring a snapshot closes an index for a moment.
        kind, transient = CLOSED, True
        message = f"The index {cause.get('index', '')} is closed. Open it, then run the command again."
    elif kind == "cluster_block_exception" and status != 503:
        # A full disk answers 429 too, and waiting does not clear it.
        transient = False
        fix = "Free disk space" if "disk" in reason or "allow-delete" in reason else "Lift the block"
        message = f"The cluster blocks this ({said}). {fix}, then run the command again."
    elif status == 401:
        told = f"401: {gateway_said}" if gateway_said else "401"
        message = f"The cluster did not accept the credentials ({told}). Check the user, password, key or token."
    elif denied := _DENIED.search(reason):
        status = 403
        message = (
            f"The cluster denied access (403): this user lacks the permission {denied[1] or denied[2]}. "
            "Add it to the user's role; docs/security.md has complete roles. "
            f"The cluster said: {reason[:600]}"
        )
    elif status == 403:
        message = f"The cluster denied access ({said}). Use credentials that have this permission."
    elif kind == "index_not_found_exception":
        message = f"There is no index {cause.get('index', '')!r}. Check the name, or create it with `splade-os index`."
    elif "number of nested documents has exceeded" in reason:
        message = (
            f"The document has more passages and nested objects than the index allows ({said}). Raise "
            "index.mapping.nested_objects.limit, which needs no restart, and send it again."
        )
    elif transient:
        message = f"The cluster is busy or partly down ({said}). Try again later."
    else:
        message = f"The cluster refused the request ({said})." + (
            "" if kind or gateway_said else " Check --url and its path prefix."
        )
    return ClusterError(message, status, kind, transient=transient)


def from_exception(error: exceptions.TransportError, transport: Any, connection: Any) -> ClusterError:
    """The error for a request that the client raised on. A host that cannot be reached is set aside for a while."""
    address = connection.host
    if isinstance(error, exceptions.ConnectionError):
        transport.mark_dead(connection)
    if isinstance(error, exceptions.SSLError) and "EOF" not in str(error.error):
        return ClusterError(
            f"TLS failed with {address} ({error.error}). Check https against http, and give --ca-cert for a "
            "private authority or --client-cert if the server asks for one."
        )
    if isinstance(error, exceptions.ConnectionTimeout):
        return ClusterError(f"{address} did not answer in time. Raise --timeout.", kind="timeout", transient=True)
    if isinstance(error, exceptions.ConnectionError):
        return ClusterError(
            f"Cannot reach {address} ({type(error.info).__name__}). Check --url, or start a node with "
            "`splade-os local start`.",
            kind="connection",
            transient=True,
        )
    answer = error.info if isinstance(error.info, dict) else {}
    message = answer.get("message") or answer.get("Message") or ""
    # A refresh that meets a closing index gives its cause only by shard.
    by_shard = (each.get("reason") for each in answer.get("_shards", {}).get("failures", ()))
    cause = answer.get("error") or next(by_shard, None)
    return from_response(int(error.status_code), cause, _without_secrets(str(message), connection))


def _without_secrets(message: str, connection: Any) -> str:
    """A gateway may repeat the request's headers: Amazon's does after a wrong signature, from its second line on."""
    secret = connection.headers.get("authorization", "").partition(" ")[2]
    line = message.strip().partition("\n")[0]
    line = line.replace(secret, "...") if secret else line
    return re.sub(r"(?i)(authorization( header)?|security-token)(['\"]?\s*[:=]).*", r"\1\3 ...", line)[:600]


class Backoff:
    """Growing, jittered pauses: a few quick tries at least, and more until `patience` seconds are over."""

    # Of the whole process.
    pauses = 0

    _QUICK_TRIES = 8
    _LONGEST_PAUSE = 5.0
    _QUICK_TRIES_SECONDS = 45.0
    # An index that stays closed for longer was closed on purpose.
    _CLOSED_SECONDS = 15.0

    def __init__(self, patience: float):
        self._started = time.monotonic()
        self._patience = patience
        self._tries = 0

    def pause_after(self, error: ClusterError, hurry: bool = False) -> float:
        """Raises the error instead, if waiting cannot help or has not."""
        self._tries += 1
        is_quick = self._tries < self._QUICK_TRIES
        patience = min(self._patience, self._CLOSED_SECONDS) if error.kind == CLOSED else self._patience
        limit = max(0 if hurry else patience, self._QUICK_TRIES_SECONDS if is_quick else 0)
        if not error.transient or time.monotonic() - self._started >= limit:
            raise error
        Backoff.pauses += 1
        if self._tries == self._QUICK_TRIES:
            log.warning("%s Still trying.", error)
        return min(0.02 * 2 ** min(self._tries, 16), self._LONGEST_PAUSE) * random.uniform(0.25, 1)

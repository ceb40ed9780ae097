"""Writing an incident without undoing what people did to it."""

import time
from collections.abc import Sequence
from datetime import datetime

from backstay.domain.incident import Incident, IncidentContent, IncidentState
from backstay.tools.datahub.catalog import Aspect, Catalog


def write_incident(
    catalog: Catalog,
    incident: Incident,
    content: IncidentContent,
    *,
    entities: Sequence[str],
    started_at: datetime,
    actor: str,
) -> None:
    """A field is Backstay's to change only while it holds a value that Backstay sent."""
    sent = [earlier for earlier in (incident.written, *incident.unconfirmed) if earlier]
    stamp = {"time": int(time.time() * 1000), "actor": actor}
    status = {
        "state": content.state.value,
        "stage": content.stage,
        "message": content.message,
        "lastUpdated": stamp,
    }

    custom = content.custom_type
    kind = {"type": "CUSTOM", "customType": custom} if custom else {"type": "DATA_SCHEMA"}

    def merge(stored: Aspect | None) -> Aspect:
        merged: Aspect = dict(stored) if stored else {**kind, "created": stamp}
        merged.setdefault("startedAt", int(started_at.timestamp() * 1000))
        for name in ("title", "description", "priority"):
            if not stored or stored.get(name) in [getattr(earlier, name) for earlier in sent]:
                merged[name] = getattr(content, name)
        # DataHub shows the first entity, and leaves a stale summary on any that is taken away.
        merged["entities"] = list(dict.fromkeys([*merged.get("entities", ()), *entities]))
        assignees = list(merged.get("assignees") or ())
        # Someone whom Backstay assigned before and who is gone now was taken off by a person.
        known = {item["actor"] for item in assignees}
        known.update(incident.written.assignees if stored and incident.written else ())
        added = [
            {"actor": who, "assignedAt": stamp} for who in content.assignees if who not in known
        ]
        if added:
            merged["assignees"] = assignees + added
        if not stored or _status_should_move(stored["status"], content, sent):
            merged["status"] = {**merged.get("status", {}), **status}
        return merged

    catalog.update(incident.urn, "incidentInfo", merge)


def read_state(catalog: Catalog, urn: str) -> IncidentState | None:
    incident = catalog.read([urn], ["incidentInfo"]).get(urn)
    return IncidentState(incident["incidentInfo"]["status"]["state"]) if incident else None


def _status_should_move(
    stored: Aspect, content: IncidentContent, sent: Sequence[IncidentContent]
) -> bool:
    def holds(earlier: IncidentContent) -> bool:
        found = (stored["state"], stored.get("stage"), stored.get("message"))
        return found == (earlier.state, earlier.stage, earlier.message)

    if holds(content):
        return False
    # A case that closes also closes an incident that a person had only moved to another stage.
    closes = content.state is IncidentState.RESOLVED and stored["state"] == IncidentState.ACTIVE
    # A person who resolved the incident did so before this drift was part of it.
    reported = {signature for earlier in sent[:1] for signature in earlier.findings}
    reopens = stored["state"] != content.state and not reported.issuperset(content.findings)
    return closes or reopens or any(map(holds, sent))

"""What Kubernetes' Node and Pod objects say."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rackvet.model.scheduling import NodeState, SchedulerJob

Object = Mapping[str, Any]

MANAGER = "rackvet"
REASON = "rackvet/reason"  # an annotation, since a cordon has no reason of its own
_ROLE = "node-role.kubernetes.io/"
_BAD_IF_TRUE = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")  # an add-on's may mean anything
_KEPT_LABEL = re.compile(r"topology\.kubernetes\.io/.+|.+\.replicas")  # a node has a hundred more, and runs store them
_SUFFIXES = {"": 1, "k": 1000}


def pods_by_node(pods: Sequence[Object]) -> dict[str, list[Object]]:
    placed = defaultdict(list)
    for pod in pods:
        if node := pod["spec"].get("nodeName"):
            placed[node].append(pod)
    return placed


def node_states(nodes: Sequence[Object], pods: Mapping[str, Sequence[Object]]) -> dict[str, NodeState]:
    return {node["metadata"]["name"]: _node(node, pods.get(node["metadata"]["name"], ())) for node in nodes}


def _node(node: Object, pods: Sequence[Object]) -> NodeState:
    metadata, status = node["metadata"], node.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    ready = conditions.get("Ready", {"message": "the kubelet has never reported"})
    abnormal = {name: found for name, found in conditions.items() if name in _BAD_IF_TRUE and found["status"] == "True"}
    if ready.get("status") != "True":
        abnormal["NotReady"] = ready
    cordoned = bool(node.get("spec", {}).get("unschedulable"))
    reason, by, since = _cordon(metadata) if cordoned else (None, None, None)
    work = tuple(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}" for pod in pods if _is_work(pod))
    return NodeState(
        state=("NotReady" if "NotReady" in abnormal else "Ready") + (",SchedulingDisabled" if cordoned else ""),
        schedulable=not cordoned and "NotReady" not in abnormal,
        drained=cordoned,
        busy=bool(work),
        reason=reason,
        by=by,
        since=since,
        resources=_devices(status.get("allocatable", {})),
        groups=tuple(label.removeprefix(_ROLE) for label in metadata.get("labels", {}) if label.startswith(_ROLE)),
        jobs=work,
        conditions={name: found.get("message") or found.get("reason", "") for name, found in abnormal.items()},
        unready_daemons={
            _owner(pod)["name"]: _activity(pod)
            for pod in pods
            if _owner(pod).get("kind") == "DaemonSet" and not _is_ready(pod)
        },
        labels={name: value for name, value in metadata.get("labels", {}).items() if _KEPT_LABEL.fullmatch(name)},
    )


def _cordon(metadata: Object) -> tuple[str | None, str | None, float | None]:
    """The reason, who and when. `kubectl uncordon` leaves our annotation behind, so it counts only while the API
    server's own record says that the present cordon is ours, and that nobody has applied one on top of it."""
    owners = {
        entry["manager"]: _time(entry.get("time"))
        for entry in metadata.get("managedFields", [])
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    if not owners:
        return None, None, None
    by = max(owners, key=lambda manager: (owners[manager] or 0, manager == MANAGER))
    return metadata.get("annotations", {}).get(REASON) if by == MANAGER else None, by, owners[by]


def _devices(quantities: Mapping[str, str]) -> dict[str, int]:
    counts = {name: re.fullmatch(r"(\d+)(k?)", quantity) for name, quantity in quantities.items() if "/" in name}
    return {name: int(count[1]) * _SUFFIXES[count[2]] for name, count in counts.items() if count}


def _owner(pod: Object) -> Object:
    return next(iter(pod["metadata"].get("ownerReferences", [])), {})


def _is_work(pod: Object) -> bool:
    """A daemon or a static pod never ends. Nor does a Deployment's, which matters only if it holds a device."""
    kind, spec = _owner(pod).get("kind"), pod["spec"]
    if kind == "ReplicaSet":
        limits = (container.get("resources", {}).get("limits", {}) for container in spec["containers"])
        return bool(spec.get("resourceClaims")) or any(any(_devices(limit).values()) for limit in limits)
    return kind not in ("DaemonSet", "Node")


def _is_ready(pod: Object) -> bool:
    return any((found["type"], found["status"]) == ("Ready", "True") for found in pod["status"].get("conditions", []))


def _activity(pod: Object) -> str:
    containers = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    reasons = (container.get("state", {}).get("waiting", {}).get("reason") for container in containers)
    return next(filter(None, reasons), f"{pod['status']['phase']}, but not ready")


def job_of(name: str, pods: Sequence[Object]) -> SchedulerJob | None:
    started = [pod for pod in pods if pod["spec"].get("nodeName") and pod["status"].get("startTime")]
    if not started:
        return None
    phases = {pod["status"]["phase"] for pod in started}
    state = "RUNNING" if phases - {"Succeeded", "Failed"} else "FAILED" if "Failed" in phases else "COMPLETED"
    ends = [
        _time(container.get("state", {}).get("terminated", {}).get("finishedAt"))
        for pod in started
        for container in pod["status"].get("containerStatuses", [{}])
    ]
    return SchedulerJob(
        id=name,
        state=state,
        nodes=tuple(dict.fromkeys(pod["spec"]["nodeName"] for pod in started)),
        started=min(filter(None, (_time(pod["status"]["startTime"]) for pod in started))),
        ended=max(filter(None, ends), default=None) if state != "RUNNING" and all(ends) else None,
    )


def _time(text: str | None) -> float | None:
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z").timestamp() if text else None

"""Kubernetes, through kubectl and its current context."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import valid_name
from rackvet.model.scheduling import NodeState, SchedulerJob
from rackvet.scheduler import kubernetes_objects
from rackvet.scheduler.interface import DEADLINE_SECONDS, SchedulerError, ask, one_line
from rackvet.scheduler.kubernetes_objects import MANAGER, REASON

T = TypeVar("T")

_JOB = re.compile(r"(?:([a-z0-9][a-z0-9-]{0,62})/)?([a-z0-9](?:[a-z0-9.-]{0,61}[a-z0-9])?)")
_NOT_ENDED = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"


class Kubernetes:
    name = "kubernetes"

    def __init__(self, deadline: float = DEADLINE_SECONDS) -> None:
        self.deadline = deadline

    def nodes(self, own_job: str | None = None) -> dict[str, NodeState]:
        """Kubernetes has no allocations, so no job is the caller's own."""
        pods = self._get(kubernetes_objects.pods_by_node, "pods", "--all-namespaces", _NOT_ENDED)
        return self._get(lambda nodes: kubernetes_objects.node_states(nodes, pods), "nodes", "--show-managed-fields")

    def job(self, job_id: str, *, failed: bool = False) -> SchedulerJob:
        """The pods of every attempt count."""
        named = _JOB.fullmatch(job_id)
        if not named:
            raise ConfigError(f"{job_id[:40]!r} is not the name of a Kubernetes Job; write it like train or team/train")
        namespace = [f"--namespace={named[1]}"] if named[1] else []
        selector = f"--selector=job-name={named[2]}"
        if job := self._get(lambda pods: kubernetes_objects.job_of(job_id, pods), "pods", selector, *namespace):
            return job
        raise ConfigError(
            f"no pod of the Job {job_id} has started on a node; write it as NAMESPACE/NAME, or name nodes with -w"
        )

    def drain(self, node: str, reason: str) -> None:
        """A cordon and its reason in one request. Applying makes rackvet an owner of the cordon, which a patch of
        a cordoned node would not, and the uid keeps it from creating a node that has gone meanwhile."""
        uid = self._ask("get", "node", valid_name(node), "--output=jsonpath={.metadata.uid}")
        metadata = {"name": node, "uid": uid, "annotations": {REASON: one_line(reason)}}
        cordon = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": True}}
        options = ("--server-side", "--force-conflicts", f"--field-manager={MANAGER}", "--validate=false")
        self._ask("apply", *options, "--filename=-", stdin=json.dumps(cordon))

    def resume(self, node: str) -> None:
        patch = {"metadata": {"annotations": {REASON: None}}, "spec": {"unschedulable": None}}
        self._ask("patch", "node", valid_name(node), "--type=merge", f"--patch={json.dumps(patch)}")

    def _get(self, read: Callable[[Any], T], *arguments: str) -> T:
        text = self._ask("get", *arguments, "--output=json")
        try:
            return read(json.loads(text)["items"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SchedulerError(f"kubectl printed something unrecognised: {text.strip()[:80]!r}") from None

    def _ask(self, *arguments: str, stdin: str = "") -> str:
        return ask(["kubectl", *arguments], self.deadline, stdin=stdin)

"""A real kube-apiserver and etcd on loopback. No kubelet or controller runs, so objects stay as they are written.

with running_kubernetes(nodes=3) as lab, lab.in_use():
    lab.add_pod("train", "dgx01", gpus=8)
"""

import json
import secrets
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.required import SYSTEM_PATH, free_port, program, wait_until

GPU = "nvidia.com/gpu"


def _node_status(gpus=8, ready="True", conditions=()):
    said = {"type": "Ready", "status": ready, "message": "as the kubelet said"}
    return {"capacity": {GPU: str(gpus)}, "allocatable": {GPU: str(gpus)}, "conditions": [said, *conditions]}


class KubernetesLab:
    """Every node is Ready with 8 make-believe GPUs and has the role gpu. The user `nobody` may do nothing."""

    def __init__(self, folder, nodes):
        self.folder = folder
        self.names = [f"dgx{number:02}" for number in range(1, nodes + 1)]
        self.config = folder / "kubeconfig"
        self.environment = {"KUBECONFIG": str(self.config), "KUBECACHEDIR": str(folder / "cache")}
        self.processes = {}

    def start(self):
        folder, port = self.folder, free_port()
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._write_credentials(port)
        urls = [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}"]
        self._spawn("etcd", f"--data-dir={folder}/etcd", "--heartbeat-interval=10", "--election-timeout=100", *urls)
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=signing.key",
            "--service-account-signing-key-file=signing.key",
            "--service-account-issuer=https://lab.invalid",
            "--disable-admission-plugins=ServiceAccount",
        )
        wait_until((folder / "certs" / "apiserver.key").exists, "kube-apiserver has made its certificate", 120)
        default = ("get", "--raw=/api/v1/namespaces/default")
        wait_until(lambda: self.kubectl(*default, check=False).returncode == 0, "kube-apiserver answers", 120)
        self._create_nodes()

    def stop(self, name):
        """Stops "kube-apiserver" or "etcd". Neither has anything worth saving."""
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    @contextmanager
    def in_use(self):
        """Points kubectl at this lab, in this process and its children."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {**self.environment, "PATH": SYSTEM_PATH}.items():
                patch.setenv(name, value)
            yield self

    def kubectl(self, *arguments, stdin="", check=True):
        command = [program("kubectl"), *arguments]
        done = subprocess.run(command, input=stdin, env=self.environment, capture_output=True, text=True, timeout=60)
        assert not (check and done.returncode), done.stderr
        return done

    def create(self, *objects):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "--validate=false", "--filename=-", stdin=listed)

    def set_node(self, name, **status):
        """As its kubelet would: `gpus`, `ready` and further `conditions`."""
        self._set_status("node", name, _node_status(**status))

    def add_pod(self, name, node, *, owner=None, gpus=0, labels=None, selector=None, **status):
        """`owner` is like ("DaemonSet", "its-name"). Without a `status` the pod is Pending."""
        metadata = {"name": name, "labels": labels or {}}
        if owner:
            reference = {"apiVersion": "v1", "kind": owner[0], "name": owner[1], "uid": str(uuid.uuid4())}
            metadata["ownerReferences"] = [reference]
        container = {"name": "main", "image": "none", "resources": {"limits": {GPU: str(gpus)} if gpus else {}}}
        spec = {"nodeName": node, "containers": [container], "restartPolicy": "Never", "nodeSelector": selector}
        self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        if status:
            self._set_status("pod", name, status)

    def is_cordoned(self, node):
        return self.kubectl("get", "node", node, "--output=jsonpath={.spec.unschedulable}").stdout == "true"

    def reset(self):
        """Healthy nodes and no pod, for the next test."""
        self.kubectl("delete", "pods,nodes", "--all", "--force", "--wait=false")
        self._create_nodes()

    def _create_nodes(self):
        role = {"node-role.kubernetes.io/gpu": ""}
        node = {"apiVersion": "v1", "kind": "Node", "status": _node_status()}
        self.create(*({**node, "metadata": {"name": name, "labels": role}} for name in self.names))

    def _set_status(self, kind, name, status):
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))

    def _write_credentials(self, port):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "signing.key").write_bytes(key)
        tokens = {user: secrets.token_hex(16) for user in ("admin", "nobody")}
        rows = f"{tokens['admin']},admin,1,system:masters\n{tokens['nobody']},nobody,2\n"
        (self.folder / "tokens.csv").write_text(rows)
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certs/apiserver.crt"}
        config = {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}} for user, token in tokens.items()],
            "contexts": [{"name": user, "context": {"cluster": "lab", "user": user}} for user in tokens],
            "current-context": "admin",
        }
        self.config.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))

    def _spawn(self, name, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [program(name), *arguments], cwd=self.folder, env={}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


@contextmanager
def running_kubernetes(nodes=3):
    """Logs are `folder/NAME.log`."""
    with tempfile.TemporaryDirectory(prefix="kubernetes-") as scratch:
        lab = KubernetesLab(Path(scratch), nodes)
        try:
            lab.start()
            yield lab
        finally:
            for name in reversed(list(lab.processes)):
                lab.stop(name)

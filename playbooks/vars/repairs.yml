---
# What `rackvet repair` knows of the checks and the playbooks. A rule matches a result by globs for its `check` (the
# name, not a runbook's id), `code`, `action` and `subject`. Beside a code, a `summary` is tried only on a result that
# has no code of its own: one from an older run or plugin.

# The first rule that matches counts. Of several playbooks, the next is for the next repair of the same fault. It also
# follows at once when one that is no restart fails.
repairs:
  - {check: node.reachable, playbooks: [power-cycle]}
  - {check: gpu.count, action: reboot, playbooks: [reboot, power-cycle]}
  - {check: gpu.xid, action: reboot, playbooks: [reboot, power-cycle]}
  - {check: gpu.xid, action: reset-gpu, playbooks: [reboot]} # only a boot clears the kernel's log
  - {check: gpu.*, action: reset-gpu, playbooks: [reset-gpu, reboot]}
  - {check: dcgm.diag, action: reset-gpu, playbooks: [reset-gpu, reboot]}
  - {action: reboot, playbooks: [reboot]}
  - check: nvlink.fabric_manager
    code: version-mismatch
    summary: "* but the driver is *"
    playbooks: [align-fabric-manager]
  - {check: nvlink.fabric*, action: restart-service, playbooks: [restart-fabric-manager]}
  - check: dcgm.diag
    code: fabric-down
    action: restart-service
    summary: "*NVLink fabric*"
    playbooks: [restart-fabric-manager]
  - {check: host.services, action: restart-service, subject: nvidia-dcgm, playbooks: [restart-dcgm]}
  - {check: host.services, action: restart-service, playbooks: [restart-service]}
  - {check: gpu.settings, code: persistence-off, summary: persistence mode is off*, playbooks: [enable-persistence]}
  - {check: gpudirect.rdma, subject: peer memory, playbooks: [load-peermem]}
  - {check: host.clock, code: differs-from-controller} # there is no time daemon to ask
  - {check: host.clock, action: fix-config, playbooks: [resync-clock]}
  - {check: host.mounts, code: gives-error, summary: "*gives an error*", playbooks: [remount]}
  - {check: host.mounts, code: not-mounted, summary: "*is not mounted", playbooks: [remount]}

# A hardware fault that has no playbook keeps every playbook off its node. These keep off only the ones that they name.
hindrances:
  - {check: bmc.reachable, action: inspect-hardware, playbooks: [power-cycle]}

# These run first, before a restart wipes the evidence or a vendor asks for it.
evidence:
  - {check: gpu.xid, playbooks: [collect-bug-report]}
  - {check: gpu.*, action: "*-hardware", playbooks: [collect-bug-report]}
  - {action: reboot, playbooks: [collect-bug-report]}
  - {action: reset-gpu, playbooks: [collect-bug-report]}

# After the repair of one of these faults, a node that passes its checks also has to pass a short load.
proofs:
  - runbook: selftest
    only: [gpu.selftest]
    vars: {duration: "0"} # whatever the site has set for its burn-ins
    after:
      - {check: gpu.*, action: reset-gpu}
      - {check: gpu.*, action: reboot}
      - {check: gpu.*, action: "*-hardware"}
      - {check: dcgm.diag, action: reset-gpu}
      - {check: dcgm.diag, action: "*-hardware"}
    unless:
      - {check: gpu.selftest, code: driver-in-container}

# Warnings that mean "too early to tell". They keep a node drained.
unsettled:
  - {code: just-booted, summary: "*the node has just booted"}

# The faults whose drain the health check lifts by itself. The others can hide: an idle GPU cools, and a boot empties the
# kernel's log. The settings' `health.resume` and `health.keep` change this.
safe_to_clear:
  - {action: restart-service}
  - {action: fix-config}
  - {action: check-application}
  - {action: check-fabric}

# What the health check drains although the whole cluster may share it, as NHC does. `health.drain` replaces this.
drained_though_shared:
  - {check: host.mounts}

# What a job leaves behind. An Epilog gives it time to go, and only a node with no job can show that it has.
leftovers:
  - {check: gpu.idle}

# What a node reports only because `maintain` has yet to reach its neighbours.
mixed_versions:
  - {check: nvlink.imex, code: versions-differ}

# With no scheduler to ask, this playbook fails on a node that is at work.
idle_check: require-idle

# For the vendor's summary, what no check measures: a probe, and a regular expression for its output whose groups make a line.
identity:
  Product: [identity, 'product=(.+)']

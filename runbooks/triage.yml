schema: 1
name: triage
description: Why a job is slow, hung or dead, and which node is to blame. Safe beside the job; see `rackvet triage`.
shows: [suspects, exclude]

vars:
  sample: 10s               # how long all nodes are watched
  since: null               # how far back the timeline goes; unset, the job's life, or an hour without --job
  dcgm: true                # also sample DCGM's activity figures; set false while a profiler runs in the job
  roce: false               # the compute fabric is Ethernet
  mounts: []
  signatures: []            # the site's own, for lines of a job's output; see docs/triage.md

# A failure makes its node a suspect, so what cannot have harmed the job is left to the audit, or only warns.
# The sample comes first among the probes that call the GPU driver, so that all nodes take it over the same seconds.
checks:
  - use: node.reachable

  - use: triage.timeline
    with: {sample: "{{ sample }}", since: "{{ since }}", roce: "{{ roce }}"}
  - use: triage.gpus
    with: {sample: "{{ sample }}", dcgm: "{{ dcgm }}"}
  - use: triage.ports
    with: {sample: "{{ sample }}", roce: "{{ roce }}"}
  - use: triage.hosts
    with: {sample: "{{ sample }}"}
  - use: triage.job
    with: {sample: "{{ sample }}", roce: "{{ roce }}"}
  - use: triage.ending
    with: {signatures: "{{ signatures }}"}

  - use: gpu.driver
  - use: gpu.count
  - use: gpu.pcie
    severity: warn
  - use: nvlink.links
  - use: ib.ports
    with: {roce: "{{ roce }}"}
  - use: host.mounts
    with: {mounts: "{{ mounts }}", answer_within: 5s}
  - use: bmc.reachable
    severity: warn
    timeout: 8s

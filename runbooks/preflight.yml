schema: 1
name: preflight
description: The quick, passive checks that predict a failed job. `rackvet gate` runs them on the local node.
shows: [exclude]

# As in the audit, so the site settings serve both.
vars:
  driver: null
  min_driver: null
  cuda: null
  mig_layout: null
  rack_trays: 18
  nvlink_partitions: {}
  imex_mode: auto
  roce: false
  network_interfaces: {}
  mounts: []
  services: []
  job_gpus: null            # on a shared node, the GPUs that have to be idle; under Slurm the gate sets it

# Left out: what only warns, what needs an earlier run or a BMC, and what takes seconds, such as dcgm.diag.
checks:
  - use: node.reachable

  - use: gpu.xid
  - use: gpu.driver
    with: {driver: "{{ driver }}", min_driver: "{{ min_driver }}"}
  - use: gpu.count
  - use: gpu.memory
  - use: gpu.recovery
  - use: gpu.temperature
  - use: gpu.throttle
  - use: gpu.pcie
  - use: gpu.settings
  - use: gpu.mig
    with: {mig_layout: "{{ mig_layout }}"}
  - use: gpu.idle
    with: {gpus: "{{ job_gpus }}"}

  - use: nvswitch.errors
  - use: nvlink.fabric_manager
  - use: nvlink.fabric
  - use: nvlink.links
  - use: nvlink.domain
    with: {rack_trays: "{{ rack_trays }}", nvlink_partitions: "{{ nvlink_partitions }}", count_trays: false}
  - use: nvlink.imex
    with: {imex_mode: "{{ imex_mode }}"}

  - use: ib.ports
    with: {roce: "{{ roce }}"}
  - use: ib.subnet_manager
  - use: gpudirect.rdma
    with: {roce: "{{ roce }}"}
  - use: net.interfaces
    with: {network_interfaces: "{{ network_interfaces }}"}

  - use: host.memory
  - use: host.kernel
  - use: host.mounts
    with: {mounts: "{{ mounts }}", answer_within: 3s}
  - use: host.disk
  - use: host.raid
  - use: host.services
    with: {services: "{{ services }}"}

  - use: cuda.alignment
    with: {cuda: "{{ cuda }}"}

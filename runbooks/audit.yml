schema: 1
name: audit
description: Every passive check, in one login a node. Safe beside running jobs.

# What only the site knows. Set these under `vars` in the site settings, in a runbook that extends this one, or with
# --var. A check whose subject is not declared is skipped.
vars:
  driver: null              # the exact driver version, such as "570.124.06"
  min_driver: null
  cuda: null                # the CUDA version that jobs need, such as "12.8"
  pins: {}                  # versions that the whole fleet must have: see fleet.versions
  min_dgx_os: null
  level: 1                  # of dcgm.diag; 2 and up load the GPUs, and run only on an idle node
  mig_layout: null
  power_limit_watts: null
  rack_trays: 18            # compute trays in an NVL72 rack
  nvlink_partitions: {}     # trays that have an NVLink clique of their own, such as {a: "dgx[01-04]"}
  imex_mode: auto           # always, channels-per-job or per-job: see nvlink.imex
  roce: false               # the compute fabric is Ethernet
  network_interfaces: {}
  gds_storage: null
  mounts: []
  services: []
  triton_url: null

# Probes that call the GPU driver run in this order, and the rest of them are dropped once one hangs.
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
  - use: gpu.power
    with: {power_limit_watts: "{{ power_limit_watts }}"}
  - use: gpu.pcie
  - use: gpu.settings
  - use: gpu.mig
    with: {mig_layout: "{{ mig_layout }}"}
  - use: gpu.ecc_rate
  - use: gpu.pcie_replays

  - use: nvswitch.errors
  - use: nvlink.fabric_manager
  - use: nvlink.fabric
  - use: nvlink.links
  - use: nvlink.topology
  - use: nvlink.errors
  - use: nvlink.domain
    with: {rack_trays: "{{ rack_trays }}", nvlink_partitions: "{{ nvlink_partitions }}"}
  - use: nvlink.imex
    with: {imex_mode: "{{ imex_mode }}"}

  - use: ib.ports
    with: {roce: "{{ roce }}"}
  - use: ib.subnet_manager
  - use: ib.counters
    with: {roce: "{{ roce }}"}
  - use: gpudirect.rdma
    with: {roce: "{{ roce }}"}
  - use: gpudirect.storage
    with: {gds_storage: "{{ gds_storage }}"}
  - use: net.interfaces
    with: {network_interfaces: "{{ network_interfaces }}"}
  - use: dpu.ready

  - use: bmc.reachable
  - use: bmc.sensors
  - use: bmc.power
  - use: bmc.events

  - use: host.os
    with: {min_dgx_os: "{{ min_dgx_os }}"}
  - use: host.cpu
  - use: host.memory
  - use: host.kernel
  - use: host.mounts
    with: {mounts: "{{ mounts }}"}
  - use: host.disk
  - use: host.nvme
  - use: host.raid
  - use: host.clock
  - use: host.services
    with: {services: "{{ services }}"}
  - use: host.reboot
  - use: hardware.changes

  - use: cuda.alignment
    with: {cuda: "{{ cuda }}"}
  - use: cuda.libraries
  - use: container.runtime
  - use: triton.ready
    with: {triton_url: "{{ triton_url }}"}
  - use: slurm.node
  - use: k8s.node
  - use: fleet.versions
    with: {pins: "{{ pins }}"}
  - use: dcgm.diag
    with: {level: "{{ level }}"}

  # Last, since they read what the others have measured.
  - use: trend.errors
  - use: trend.bandwidth

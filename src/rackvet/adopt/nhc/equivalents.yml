first: node.reachable  # NHC ran on the node; from outside, a node may not answer at all

# Functions of NHC, DeepOps and Azure's health checks that an installed check does the work of.
# `with` names the parameter that takes the first argument. `number` is a command whose output has to be that
# argument. With neither, the arguments are dropped, as the profile or the check's own rule takes their place.
# `instead` is for those that do not belong in a passive runbook.
functions:
  check_nv_gpu_count: &gpu_count {use: gpu.count, number: "nvidia-smi -q -x | awk '/<gpu id=/ {n++} END {print n + 0}'"}
  check_gpu_count: *gpu_count
  check_nv_drv_version: {use: gpu.driver, with: driver}
  check_nvsmi_healthmon: {use: gpu.driver}
  check_nv_healthmon: {use: gpu.driver}
  check_nv_pcie_link_width:
    use: gpu.pcie
    number: nvidia-smi -q -x | awk -F '[<>]' '$2 == "current_link_width" {print $3 + 0}' | sort -u
  check_nv_retired_pages: {use: gpu.memory}
  check_gpu_ecc: {use: gpu.memory}
  check_nv_dcgmi_diag: {use: dcgm.diag}
  check_xid_errors: {use: gpu.xid}
  check_gpu_xid: {use: gpu.xid}
  check_gpu_clock_throttling: {use: gpu.throttle}
  check_gpu_persistence: {use: gpu.settings, note: "it no longer switches persistence mode on: a check changes nothing"}
  check_nvlink_status: {use: nvlink.links}
  check_hw_topology: {use: nvlink.topology}
  check_ib_link_flapping: {use: ib.counters}
  check_num_nvme_devs: &nvme_count {use: host.nvme, number: 'ls "$SYSROOT/sys/class/nvme" 2>/dev/null | wc -l'}
  check_nvme_count: *nvme_count
  check_hw_mcelog: {use: host.kernel}
  check_vbios_version: {instead: "pin it with `pins: {vbios: ...}` under vars"}
  check_ipoib_up: {instead: "declare the interface in `network_interfaces` under vars"}
  check_gpu_bw: {instead: "it loads the GPUs; the burn-in runbook has gpu.bandwidth"}
  check_nccl_allreduce: {instead: "it loads the GPUs; the burn-in runbook has nccl.all_reduce"}
  check_ib_bw_gdr: {instead: "it loads the fabric; the burn-in runbook has ib.bandwidth"}
  check_ib_bw_non_gdr: {instead: "it loads the fabric; the burn-in runbook has ib.bandwidth"}

schema: 1
name: burn-in
description: Hours of load on drained nodes, to accept them when they are new or repaired.
shows: [certificate]
extends: audit

# A tool is a name on the PATH of the login, or a path on the node. Where it is missing, the built-in test takes its
# place. With `must_run`, a test that neither can run is unknown, so the node is not accepted. To do without a test, use
# --skip or `enabled: false`.
vars:
  level: 3                  # of dcgm.diag: 3 or 4
  duration: 1h              # of gpu.burn
  engine: auto              # or tool, or built-in
  libnccl: null             # for the built-in test: its path, where the node's loader does not find libnccl.so.2
  partners: null            # known-good drained nodes, which join only the tests between nodes
  container_image: null     # such as an NGC PyTorch image
  container_command: null
  container_launcher: null
  all_reduce_perf: null
  all_reduce_perf_mpi: null
  nvbandwidth: null
  gpu_burn: null
  ib_write_bw: null

checks:
  # A node that fails one of the audit's checks gets no load.
  - use: burnin.ready
    unless_failed: ["*"]

  - use: gpu.selftest
    needs: [burnin.ready]
  - use: dcgm.diag
    with: {must_run: true}
    needs: [burnin.ready]
  - use: nccl.all_reduce
    with: {tool: "{{ all_reduce_perf }}", engine: "{{ engine }}", libnccl: "{{ libnccl }}", must_run: true}
    needs: [burnin.ready]
  - use: gpu.bandwidth
    with: {tool: "{{ nvbandwidth }}", engine: "{{ engine }}", must_run: true}
    needs: [burnin.ready]
  - use: gpu.burn
    with: {tool: "{{ gpu_burn }}", engine: "{{ engine }}", duration: "{{ duration }}"}
    needs: [burnin.ready]
  - use: container.gpu
    with:
      image: "{{ container_image }}"
      command: "{{ container_command }}"
      launcher: "{{ container_launcher }}"
      must_run: true
    needs: [burnin.ready]

  # Between nodes, which wait for each other here.
  - use: ib.bandwidth
    with: {tool: "{{ ib_write_bw }}", roce: "{{ roce }}", must_run: true}
    needs: [burnin.ready]
    partners: "{{ partners }}"
  - use: nccl.multi_node
    with:
      tool: "{{ all_reduce_perf_mpi }}"
      engine: "{{ engine }}"
      libnccl: "{{ libnccl }}"
      roce: "{{ roce }}"
      must_run: true
    needs: [burnin.ready]
    unless_failed: [gpu.selftest, dcgm.diag, nccl.all_reduce, gpu.burn, ib.bandwidth]   # it would only hold its group back
    partners: "{{ partners }}"

  - use: burnin.errors
    with: {roce: "{{ roce }}"}
    needs: [burnin.ready]
    after: ["*"]

schema: 1
name: selftest
description: Tests the GPUs of idle nodes in seconds, with only the driver and Python on them.
shows: [certificate]

vars:
  duration: 0               # of the soak at full power, such as 1h
  libnccl: null             # its path, where the node's loader does not find libnccl.so.2
  partners: null            # known-good drained nodes, which join only the all-reduce between nodes
  roce: false               # the compute fabric is Ethernet

checks:
  - use: node.reachable
  - use: gpu.driver
  - use: burnin.ready
    with: {whole_gpus: false}
    unless_failed: [gpu.driver]

  - use: gpu.selftest
    with: {duration: "{{ duration }}"}
    needs: [burnin.ready]

  # These two are skipped where libnccl is not installed.
  - use: nccl.all_reduce
    with: {engine: built-in, libnccl: "{{ libnccl }}"}
    needs: [gpu.selftest]
  - use: nccl.multi_node
    with: {engine: built-in, libnccl: "{{ libnccl }}", roce: "{{ roce }}"}
    needs: [burnin.ready]
    unless_failed: [gpu.selftest, nccl.all_reduce]   # it would only hold its group back
    partners: "{{ partners }}"

  - use: burnin.errors
    with: {roce: "{{ roce }}"}
    needs: [burnin.ready]
    after: ["*"]

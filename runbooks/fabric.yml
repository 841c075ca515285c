schema: 1
name: fabric
description: The whole InfiniBand fabric - cables, link speeds, errors, optics and Slurm's topology. It only reads.

vars:
  cabling_plan: null        # a CSV file on the controller; unset, the rail-optimised plan is inferred
  slurm_topology: null      # topology.conf or topology.yaml on the controller; unset, the nodes' copy
  roce: false               # the compute fabric is Ethernet, which leaves only the optics to check

# One node sweeps each subnet, once for all of these checks.
checks:
  - use: node.reachable
  - use: fabric.cabling
    with: {plan: "{{ cabling_plan }}"}
  - use: fabric.links
  - use: fabric.errors
  - use: ib.optics
    with: {roce: "{{ roce }}"}
  - use: slurm.topology
    with: {file: "{{ slurm_topology }}"}

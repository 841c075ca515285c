schema: 1
name: audit
checks:
  - use: node.reachable
  - use: ib.ports
  - use: ib.subnet_manager

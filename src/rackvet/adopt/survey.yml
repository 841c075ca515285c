# What `rackvet init` runs.
schema: 1
name: survey
checks:
  - use: node.reachable
  - use: site.survey

"""Getting evidence: the node script, the transports, controller-side probes and playbooks."""

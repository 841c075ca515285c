"""Acting on findings: draining, repairing and resuming nodes, and the guards around that."""

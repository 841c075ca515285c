"""The checks behind `rackvet triage`: see docs/triage.md."""

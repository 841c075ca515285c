"""From a runbook to findings: plan, waves, judging."""

"""From an LBNL Node Health Check file to a runbook. It is parsed, and nothing in it is evaluated."""

"""Why a job ended, from its own output: see docs/triage.md."""

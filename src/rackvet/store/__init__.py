"""Run history in SQLite, and bundles."""

"""One module a subject. Each has `FAULTS`, and `install(node)`, which adds its files and stand-in tools to a node."""

"""Probes and parsers that several families of checks read."""

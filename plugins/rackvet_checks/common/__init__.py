"""Helpers that several families of checks share."""

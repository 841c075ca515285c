"""Warnings before a part breaks, from its measurements over many runs."""

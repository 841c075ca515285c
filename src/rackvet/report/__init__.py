"""Renderers, one a format."""

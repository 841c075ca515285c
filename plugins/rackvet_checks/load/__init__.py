"""Checks that load the GPUs of an idle node, and what they share."""

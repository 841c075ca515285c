"""The checks that open and close a burn-in, and its tests between nodes."""

"""A node's adapters, their ports and their subnet."""

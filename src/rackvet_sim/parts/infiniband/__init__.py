"""The adapters and their subnet."""

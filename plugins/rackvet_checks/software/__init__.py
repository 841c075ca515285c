"""CUDA, containers, the scheduler's view and other software."""

"""The GPUs, their driver and DCGM."""

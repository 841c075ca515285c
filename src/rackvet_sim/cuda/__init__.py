"""Stand-ins for libcuda and libnccl, which a simulated node's python3 puts behind ctypes. They need no compiler."""

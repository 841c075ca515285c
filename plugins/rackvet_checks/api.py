"""What a plugin imports to read nvidia-smi's report. The rest of this package is private; see docs/plugins.md."""

from rackvet_checks.common.gpus import gpu_check, read_gpus
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu, Smi

__all__ = ["NVIDIA_SMI", "Gpu", "Smi", "gpu_check", "read_gpus"]

# Any machine that no other profile matches. This file also lists every key that a profile may set.
# With null, a check goes by the PCI bus, the device's own limits or the node's peers.
product: null             # regular expression for /sys/class/dmi/id/product_name, any letter case
gpus: null
gpu_power_watts: null
gpu_pcie_width: null      # 0: the GPU's path to the host is not PCIe, so do not check it
gpu_pcie_generation: null
nvlinks_per_gpu: null
nvlink_min_speed: null    # GB/s a link, a floor
nvswitches_on_pci: null
fabric_manager: null      # whether it runs on the host
nvlink_fabric: null       # whether the GPUs report a fabric state
compute_ports: null
compute_rate: null        # Gb/s
compute_devices: null     # the usual names; they move when a card is added or lost
dpus: null
psus: null                # 0: the rack supplies the power
psus_needed: null
nvme_drives: null         # at least
cpu_sockets: null
memory_gib: null          # installed, at least
all_reduce_floor: null    # GB/s of bus bandwidth within the node, at 8 GiB
host_copy_floor: null     # GB/s between the host and one GPU, each way
ib_write_floor: null      # Gb/s on one compute port
# Of the built-in test. In Top/s: bf16, fp16, tf32, int8, soak. In GB/s: memory_read, memory_write, from_host, to_host,
# to_gpu, all_reduce.
selftest_floors: null

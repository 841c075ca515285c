product: '^(NVIDIA )?DGX[ _-]?B300'
gpus: 8
gpu_power_watts: 1100
gpu_pcie_width: 16
nvlinks_per_gpu: 18
nvlink_min_speed: 50
nvswitches_on_pci: 0
fabric_manager: true
nvlink_fabric: true
compute_ports: 8
compute_rate: 800
dpus: 2
psus: 12
psus_needed: 6
nvme_drives: 10
cpu_sockets: 2
all_reduce_floor: 750
ib_write_floor: null

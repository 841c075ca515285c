product: '^(NVIDIA )?DGX[ _-]?B200'
gpus: 8
gpu_power_watts: 1000
gpu_pcie_width: 16
gpu_pcie_generation: 5
nvlinks_per_gpu: 18
nvlink_min_speed: 50
nvswitches_on_pci: 0
fabric_manager: true
nvlink_fabric: true
compute_ports: 8
compute_rate: 400
compute_devices: [mlx5_4, mlx5_7, mlx5_8, mlx5_9, mlx5_10, mlx5_13, mlx5_14, mlx5_15]
dpus: 2
psus: 6
psus_needed: 5
nvme_drives: 10
cpu_sockets: 2
all_reduce_floor: 750
host_copy_floor: 48
ib_write_floor: null

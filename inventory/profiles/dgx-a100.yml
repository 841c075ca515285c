product: '^(NVIDIA )?DGX[ _-]?A100'
gpus: 8
gpu_power_watts: 400
gpu_pcie_width: 16
gpu_pcie_generation: 4
nvlinks_per_gpu: 12
nvlink_min_speed: 25
nvswitches_on_pci: 6
fabric_manager: true
nvlink_fabric: false
compute_ports: 8
compute_rate: 200
compute_devices: [mlx5_0, mlx5_1, mlx5_2, mlx5_3, mlx5_6, mlx5_7, mlx5_8, mlx5_9]
dpus: 0
psus: 6
psus_needed: 3
nvme_drives: 6
cpu_sockets: 2
all_reduce_floor: 200
host_copy_floor: 21
ib_write_floor: null

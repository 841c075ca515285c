product: '^(NVIDIA )?DGX[ _-]?H100'
gpus: 8
gpu_power_watts: 700
gpu_pcie_width: 16
gpu_pcie_generation: 5
nvlinks_per_gpu: 18
nvlink_min_speed: 25
nvswitches_on_pci: 4
fabric_manager: true
nvlink_fabric: true
compute_ports: 8
compute_rate: 400
compute_devices: [mlx5_0, mlx5_3, mlx5_4, mlx5_5, mlx5_6, mlx5_9, mlx5_10, mlx5_11]
dpus: 0
psus: 6
psus_needed: 4
nvme_drives: 10
cpu_sockets: 2
all_reduce_floor: 430
host_copy_floor: 48
ib_write_floor: null

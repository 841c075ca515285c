# One compute tray. Fabric Manager runs on the switch trays, and the rack's shelves supply the power.
product: '^(NVIDIA )?(DGX[ _-]?)?GB200'
gpus: 4
gpu_power_watts: 1200
gpu_pcie_width: 0
nvlinks_per_gpu: 18
nvlink_min_speed: 50
nvswitches_on_pci: 0
fabric_manager: false
nvlink_fabric: true
compute_ports: 4
compute_rate: 400
dpus: 2
psus: 0
nvme_drives: 5
cpu_sockets: 2
all_reduce_floor: 600
ib_write_floor: null

# The lines that a result rests on, where comparing its words with the output would not find them.
# The HTML report and `rackvet explain` mark these lines. They change no verdict.
#
# CODE:            may be a glob; the first that fits is used
#   lines:         by probe name, a regular expression. Its groups are marked, or without any the whole match.
#   note:          said above the marked lines, as when they are the list in which something is missing
#   any_node:      true if one node ran the probe for all
#
# Both may hold the result's $subject and $observed, and its component's $name, $id, $serial, $index and $address.
# A cable's address is divided into $address and $port.

bmc.power/supply-down:
  lines: {redfish-sensors: '"SerialNumber": "$serial",\n *"draw": \{\n(.*)'}

container.gpu/gpu-unseen:
  lines: {container-gpu: '^GPU \d+: .*'}
  note: These are the GPUs that the container sees. $subject is missing.

dpu.ready/no-driver:
  lines: {pci-devices: '/$address\.\d$', ib-sysfs: '/address:'}
  note: $subject is on the PCI bus, but is missing from the adapters that the driver has started.

fabric.cabling/few-uplinks:
  lines: {ibnetdiscover: '("S-$id"\t+#.*\n)(?:\[.*"H-.*\n)*((?:\[.*\n?)*)'}
  note: These are the switch's links to other switches. A port with no link is missing from the list.
  any_node: true
fabric.cabling/*down:
  lines: {ib-sysfs: '/phys_state:(?!5)'}
fabric.errors/partial: &partial
  lines: {ibnetdiscover: 'bad status|timed out|failed'}
  any_node: true
fabric.errors/*:
  lines: {ibqueryerrors: 'GUID 0x0*$address port $port:'}
  note: This is the count so far. The verdict rests on its rise since the last sweep.
  any_node: true
fabric.*/partial: *partial
fabric.*:
  lines: {ibnetdiscover: '(-$address"\t+#.*\n)(?:\[.*\n)*?(\[$port\].*)'}
  any_node: true

gpu.burn/wrong-results:
  lines: {gpu-burn: 'GPU $index: FAULTY'}
gpu.driver/library-mismatch:
  lines: {nvidia-smi: 'version mismatch', nvidia-module: '^NVRM version', nvidia-driver-files: '^lib'}
gpu.mig/*:
  lines: {nvidia-smi: '<(?:current|pending)_mig>|<mig_device'}
gpu.selftest/wrong-results:
  lines: {gpu-selftest: '"gpu": $index, .*"odd_sms": \[[][, ]*\d'}
gpu.selftest/wrong-[wc]*:
  lines: {gpu-selftest: '"gpu": $index, .*"wrong": [\[0, ]*[1-9]'}

gpudirect.rdma/acs:
  lines: {pci-acs: '^$observed\n.*'}
gpudirect.rdma/no-peer-memory:
  lines: {gpudirect-host: '^kernel=', nvidia-module: '^NVRM version'}
  note: There is no line peermem=1, so nvidia_peermem is not loaded. DMA-BUF depends on this kernel and driver.

host.cpu/offline:
  lines: {cpus: '^(?:online|present):'}
host.disk/low-*:
  lines: {disks: '^answer\t$subject\t'}
  note: The numbers are all, free and available blocks, and then all and free inodes.
host.disk/read-only:
  lines: {disks: '^mount\t$subject\t'}
host.disk/no-answer: &no-answer
  lines: {disks: &asked '^ask\t$subject$', mounts: *asked}
  note: $subject was asked, and its line is missing from the answers.
host.memory/*:
  lines: {memory: 'MemTotal:'}
host.mounts/no-answer: *no-answer
host.mounts/not-mounted:
  lines: {mounts: '^mount\t|^ask\t$subject$'}
  note: The lines that begin with "mount" list what is mounted. $subject is missing from them.
host.nvme/missing:
  lines: {nvme-drives: '^nvme'}
  note: These are all the drives that the kernel has. The others are missing from this list.
host.os/too-old:
  lines: {release: '^DGX_(?:OTA|SWBUILD)_VERSION'}
host.reboot/rebooted:
  lines: {identity: '^(?:boot_id|uptime)='}
  note: The last run saw another boot id.

ib.optics/effective-ber: {lines: {mlxlink: '"Effective Physical BER"'}}
ib.optics/symbol-ber: {lines: {mlxlink: '"Symbol BER"'}}
ib.optics/temperature: {lines: {mlxlink: '"Temperature '}}
ib.optics/receive-power: {lines: {mlxlink: '"Rx Power Current'}}
ib.optics/transmit-power: {lines: {mlxlink: '"Tx Power Current'}}
ib.subnet_manager/no-master:
  lines: {sminfo: 'iberror'}

nccl.multi_node/no-gdrdma:
  lines: {nccl.multi_node: 'via NET/\w+/\d+$'}
  note: A connection that uses GPUDirect RDMA ends with /GDRDMA.

net.interfaces/member-lost:
  lines: {net-interfaces: '^$name/bonding/slaves:|/operstate:(?!up)'}

nvlink.domain/short-rack:
  lines: {nvidia-smi: '\A(?s:.*?)(<chassis_serial_number>$subject<)'}
  note: This is how a tray names its rack. Only $observed trays gave this name, and the others are missing.
nvlink.imex/no-channel:
  lines: {imex: '^ActiveState='}
  note: This output has a line "channel" for each IMEX channel. Those lines are missing.
nvlink.imex/not-running:
  lines: {imex: '^ActiveState='}
nvlink.topology/short-path:
  lines: {nvidia-topo: '^\s+\S*GPU0\t|^GPU$index\t'}

slurm.topology/mismatch:
  lines: {slurm-topology: '(?i)nodes[=:]'}
  note: This is what Slurm has. The finding gives the lines that the fabric calls for.
  any_node: true

trend.errors/remapped-rows:
  lines: {nvidia-smi: '<remapped_row_(?:corr|unc)>'}
  note: This is the count so far. The verdict rests on its rise over earlier runs, which `rackvet query --since` shows.

triage.job/ethernet:
  lines: {host-sample: '^sys/class/net/.*/tx_bytes:'}
triage.job/no-gpudirect:
  lines: {nccl-settings: 'GDR_LEVEL', gpudirect-host: '^(?:peermem|kernel)='}
triage.job/*:
  lines: {gpu-sample: '(?:^\d+, .*\n?){1,16}\Z'}
  note: This is one node's last sample. The verdict rests on the samples of all the job's nodes.

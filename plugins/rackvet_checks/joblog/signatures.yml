# What a line of a job's output means. The first entry that matches counts, after the site's own. docs/triage.md
# describes the keys. A line is tried only if it has one of the CUES of scan.py, and lines that differ only in their
# digits must all match some entry, or none.

# Advice and passing trouble
- name: advice
  cause: ignore
  match: '^\s*(?:For debugging consider|Compile with `TORCH_USE|CUDA kernel errors might be|Search for `cuda|Exception raised from |frame #\d|File "[^"]*", line \d|raise |except |assert |│ +(?:❱ )?\d+ )|Exception ignored|\b[A-Z]\w+Warning: (?!CUDA init)|\bNCCL INFO (?!.{0,300}(?:NCCL WARN|Error: ))|^(?!.*[Uu]ncorrectable).*(?:[Rr]etrying|will retry)|Unable to register cu\w+ factory|NO_OTHER_FAILURES|error_file:|To enable traceback|^\s*wandb: |DUE TO TASK FAILURE'
- name: noise
  cause: ignore
  match: '^\++ |^\s*\w+ \.{5,} |has NOT been destroyed|Failed to open libibverbs|Only EFA provider|aws-ofi-nccl initialization failed|cannot be preloaded|pip.s dependency resolver|resource busy: .{0,300}\.nfs\w'

# The scheduler (Slurm: slurmstepd/req.c, srun)
- name: node-failure
  cause: node
  match: '(?:Node failure on|due to failure of node) (?P<host>[\w.-]*\w)'
  says: the scheduler lost a node
- name: ended-by-node-failure
  cause: node
  match: '\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+ DUE TO NODE FAILURE(?P<nobody>)'
  says: the scheduler lost a node
  advice: The host in that line is only the job's first. The log of slurmctld names the one that was lost.
- {name: time-limit, cause: scheduler, match: 'CANCELLED AT \S+ DUE TO TIME LIMIT|job killed: walltime|^TERM_RUNLIMIT', says: the job reached its time limit}
- {name: preempted, cause: scheduler, match: 'CANCELLED AT \S+ DUE TO PREEMPTION', says: the job was preempted}
- {name: requeued, cause: scheduler, match: 'CANCELLED AT \S+ DUE TO JOB REQUEUE', says: the job was requeued}
- {name: cancelled, cause: scheduler, match: '\*\*\* JOB \S+ ON \S+ CANCELLED AT', says: the job was cancelled}
- {name: step-cancelled, cause: scheduler, match: '\*\*\* STEP \S+ ON \S+ CANCELLED AT', says: the job's step was cancelled}
- name: host-memory
  cause: application
  match: 'Detected \d+ oom[-_]kill event|srun: error: (?P<host>[\w.-]+): tasks? (?P<tasks>[\d,-]+): Out Of Memory|[Ee]xceeded (?:job )?memory limit|OOMKilled|\b(?:_Array)?MemoryError\b|std::bad_alloc|DefaultCPUAllocator: can.t allocate|killed due to the node running low on memory'
  says: the job ran out of host memory
  advice: Ask for more memory, or use fewer data loader workers.

# The node's hardware and driver (CUDA: driver_types.h, cuda.h; NCCL: net_ib; Megatron: rerun_state_machine.py)
- name: ecc
  cause: node
  match: '[Uu]ncorrectable ECC error(?!s?(?: count)? *[:=] *\d+$)|cudaErrorECCUncorrectable|CUDA_ERROR_ECC_UNCORRECTABLE'
  says: a GPU had an uncorrectable ECC error
- name: gpu-lost
  cause: node
  match: '(?:GPU|gpu) (?:is lost|requires reset)|GPU_IS_LOST|GpuIsLost|fallen off the bus|Unable to determine the device handle for (?:GPU|gpu)'
  says: a GPU was lost
- name: nvlink
  cause: node
  match: 'uncorrectable NVLink error|cudaErrorNvlinkUncorrectable|CUDA_ERROR_NVLINK_UNCORRECTABLE'
  says: a GPU had an uncorrectable NVLink error
  spreads: true
- name: fabric-manager
  cause: node
  match: 'system not yet initialized|cudaErrorSystemNotReady|CUDA_ERROR_SYSTEM_NOT_READY|nvls\.cc:\d+.{0,40} NCCL WARN Cuda failure (?:1 )?.invalid argument|Failed to bind NVLink SHARP .{0,80}CUDA error 401'
  says: the NVLink fabric was not ready
  advice: Look at the Fabric Manager on that node.
- name: driver-mismatch
  cause: node
  match: '[Dd]river/library version mismatch'
  says: the driver and its libraries are of different versions
- name: miscalculation
  cause: node
  match: 'Possible (?:transient|persistent) error'
  says: a step gave another result when it was run again
- name: adapter-fatal
  cause: node
  match: 'NET/IB\w? ?: (?:(?P<adapter>\w+):\d+ )?async fatal event'
  says: a network adapter had a fatal error
- name: port-down
  cause: port
  match: 'NET/IB\w? ?: (?:(?P<adapter>\w+):\d+ )?Got (?:non-fatal )?async (?:error )?event.{0,20}(?:port error|catastrophic)'
  says: a network port went down
- {name: port-event, cause: ignore, match: 'Got (?:non-fatal )?async (?:error )?event'}
- name: local-protection
  cause: node
  match: 'Got completion .{0,120}?with (?:error 4,|status=4 |status=IBV_WC_LOC_PROT_ERR)'
  says: an adapter could not reach its own node's memory
  advice: PCIe ACS is the usual cause. `rackvet run audit --only gpudirect.rdma` checks it.

# The network (NCCL: net_ib/p2p.cc, misc/socket.cc; Gloo: tcp/pair.cc; Open MPI: help-errmgr-base.txt)
- name: retries-exceeded
  cause: fabric
  match: 'Got completion (?:from peer (?P<peer>[^\s<]+)\S* )?with (?:error 12,|status=12 |status=IBV_WC_RETRY_EXC_ERR)|[Tt]ransport retry count(?:er)? exceeded|RETRY EXCEEDED ERROR'
  says: RDMA transfers got no answer
- name: no-route
  cause: fabric
  match: '[Cc]onnect to (?P<peer>[^\s<]+)<\d+> (?:failed ?:|returned) (?:No route to host|Connection timed out|Network is unreachable)'
  says: connections got no answer
- name: transfer-failed
  cause: closed
  match: 'Got completion (?:from peer (?P<peer>[^\s<]+)\S* )?with (?:error|status)'
  says: RDMA transfers were broken off
- name: refused
  cause: closed
  match: '[Cc]onnect to (?P<peer>[^\s<]+)<\d+> (?:failed|returned)'
  says: connections were refused
- name: peer-closed
  cause: closed
  match: 'Connection closed by remote peer (?P<peer>[^\s<]+)|recv from (?P<peer2>[^\s<]+)<\d+> failed|(?:Connection closed by peer|Read error) \[(?P<peer3>[\w.:]+)\]'
  says: connections were closed from the other end
- name: daemon-lost
  cause: missing
  match: 'Remote daemon: .{0,200} on node (?P<peer>[\w.-]+)'
  says: mpirun lost its daemon on a node
- name: ras-missing
  cause: missing
  match: 'Process \d+ on node (?P<peer>\S+) managing GPUs? (?P<gpu>\d+)'
  says: a process does not answer NCCL's RAS service

# Ranks that waited, and those that they name (PyTorch: ProcessGroupNCCL.cpp, TraceUtils.h; XLA: coordination_service.cc)
- name: not-joined
  cause: behind
  match: '\[(?P<ranks>[\d, ]+)\] finished collective #(?P<sequence>\d+), but didn.t join'
  says: a collective timed out
- name: lagging
  cause: behind
  match: '\[(?P<ranks>[\d, ]+)\] (?:joined but didn.t finish collective|are the lagging ranks)|Ranks? (?P<ranks2>[\d, ]+) failed to pass monitoredBarrier|\[missing ranks: (?P<ranks3>[\d, ]+)\]'
  says: a collective timed out
- name: no-heartbeat
  cause: behind
  match: '^\s*/job:\w+/replica:\d+/task:(?P<tasks>\d+)\s*$|Task /job:\w+/replica:\d+/task:(?P<tasks2>\d+) heartbeat timeout'
  says: a task stopped answering its coordinator
- name: collective-timeout
  cause: waited
  match: 'Watchdog caught collective operation timeout(?:: WorkNCCL\(SeqNum=(?P<sequence>\d+))?'
  says: a collective timed out
- name: collective-mismatch
  cause: application
  match: 'Detected mismatch between collectives|Duplicate GPU detected|ncclInvalidUsage|NCCL operation .{0,200}failed: invalid usage|DDP expects same model'
  says: the ranks did not make the same calls
- name: port-in-use
  cause: application
  match: 'Error: The server socket has failed to listen'
  says: the job could not open its rendezvous port
  advice: Choose a free port. Another job on that node, or a process left by one, may hold this one.
- name: no-interface
  cause: undecided
  match: 'Bootstrap ?: no socket interface found'
  says: NCCL found no network interface to use
  advice: NCCL_SOCKET_IFNAME may be wrong, or that interface may be down.
- name: timeout
  cause: fallout
  match: 'Received a dump signal|Observed flight recorder dump signal|[Tt]imeout at NCCL work|failure detected by watchdog|NCCL operations have failed or timed out|watchdog got stuck|Timed out waiting|[Ss]ocket Timeout|socket has timed out|wait timeout after|Timed out (?:after|initializing)|DEADLINE_EXCEEDED|RendezvousTimeoutError|stopped sending heartbeats|Termination timeout for'
  says: ranks timed out waiting for others
- name: peer-gone
  cause: fallout
  match: 'ncclRemoteError|remote process exited|Connection (?:reset|closed) by (?:remote )?peer|Connection refused|Broken ?[Pp]ipe|[Ff]ailed to recv|Dist(?:Network|Store)Error|Rendezvous\w+Error|communicator was aborted|taking the entire process down|JAX distributed service detected fatal|has lost communication with|peer process has unexpectedly disconnected|Horovod has been shut down'
  says: ranks lost their connection to others

# What launchers say of a process that has ended (torchrun, srun, DeepSpeed's launch.py, Open MPI, MPICH's Hydra)
- name: stopped
  cause: stopped
  match: 'ChildFailedError|SignalException|KeyboardInterrupt|death signal|closing signal|tasks? [\d,-]+: Terminated|Job step aborted|Force Terminated|ProcessRaisedException:\s*$|CalledProcessError.{0,40}(?:python|torchrun|deepspeed)'
  says: the job was stopped, and the output does not show by what
  advice: The scheduler's record of the job, or the output of its other nodes, may tell.
- {name: signal, cause: ignore, match: 'SIGTERM|traceback : Signal'}
- name: process-ended
  cause: exit
  match: 'srun: error: (?P<host>[\w.-]+): tasks? (?P<tasks>[\d,-]+): (?P<status>[A-Z].{0,40})|failed \(exitcode: (?P<status2>-?\d+)\)|^\s*exitcode  : (?P<status3>-?\d+)|exits with return code = (?P<status4>-?\d+)|process rank (?P<rank>\d+) with PID \d+ on node (?P<host2>[\w.-]+) exit(?:ed on signal (?P<status5>\d+ \([\w ]+\)))?|pdsh@\S+ (?P<host3>[\w.-]+): ssh exited with|terminated with (?:signal|exit code) (?P<status6>SIG\w+|\d+)|BAD TERMINATION OF ONE OF YOUR|MPI_ABORT was invoked|detected that one or more processes exited|\d+ (?P<status7>Killed) '
  says: a process ended with no message that tells why

# The job's own errors
- name: gpu-memory
  cause: application
  match: 'CUDA out of memory|OutOfMemoryError|RESOURCE_EXHAUSTED: .{0,60}[Oo]ut of memory|ResourceExhaustedError'
  says: the job ran out of GPU memory
  advice: Lower the batch size, or spread the model over more GPUs.
- name: no-free-memory
  cause: application
  match: 'CUDA error: out of memory|Cuda failure (?:2 )?.out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED'
  says: the job ran out of GPU memory
  advice: Lower the batch size, and see that nothing else holds the GPU's memory.
- name: device-assert
  cause: application
  match: 'device-side assert triggered|CUDA_ERROR_ASSERT|thread: \[[\d,]+\] Assertion '
  says: an assertion failed in one of the job's kernels
  advice: An index is usually out of range. CUDA_LAUNCH_BLOCKING=1 shows the line.
- name: illegal-access
  cause: application
  match: 'an illegal memory access was encountered|CUDA_ERROR_ILLEGAL_ADDRESS|cudaErrorIllegalAddress|misaligned address'
  says: a kernel made an illegal memory access
  advice: That is nearly always the code. Suspect the GPU only if it happens on the same one in other jobs.
- name: no-gpu
  cause: undecided
  match: 'invalid device (?:ordinal|id)|Invalid device id|[Nn]o (?:CUDA |supported )?(?:GPUs?|gpu backend|NVIDIA driver)(?: are| is| were)? (?:found|available|detected|on your).{0,3}(?:$|system|!)|(?:Error|Exception): .{0,200}(?:CUDA (?:is )?(?:not |un)available|is_available\(\) is False|[Nn]o (?:CUDA |visible )?GPUs?\b|device < num_gpus|your machine only has|requires CUDA|infer device type|0 active drivers|Invalid device argument|support bf16/gpu|[Nn]ot enough GPUs|available GPUs|Unable to initialize backend|NVIDIA driver)|lib(?:cuda|nvidia-ml)\.so\.1: cannot open'
  says: the job did not find a GPU that it asked for
  advice: A lost GPU or driver does that, and so does a wrong request. `nvidia-smi` on the node would settle it.
- name: wrong-build
  cause: application
  match: 'no kernel image is available|invalid configuration argument|error while loading shared libraries|execve\(\): |can.t open file|Unable to load NCCL library|compiled with an unsupported toolchain|when stream is capturing'
  says: the job's software does not fit or was not found
- name: not-found
  cause: application
  match: 'command not found|(?:sh|slurm_script): .{0,300}: (?:No such file or directory|Permission denied)$|: line \d+: syntax error|python[\d.]*: No module named'
  says: a command of the job's script could not be run
- name: diverged
  cause: application
  match: 'loss scale already at minimum|found (?:NaN|Inf) in local|Unexpected result (?:nan|inf)|possible Application error'
  says: the training diverged
  advice: A NaN alone is no evidence against the hardware. If it stays with one GPU, run `rackvet run selftest` there.
- name: shared-memory
  cause: application
  match: 'NCCL WARN .{0,20}(?:failed to extend /dev/shm|while creating shared memory segment)'
  says: NCCL could not get enough shared memory
  advice: Give the container a larger /dev/shm.
- name: disk-full
  cause: application
  match: 'No space left on device|Disk quota exceeded'
  says: a file system or a quota is full

# Either the job or the node
- name: gpu-error
  cause: undecided
  match: 'unspecified launch failure|Invalid access of peer GPU memory|busy or unavailable|CUDA (?:\w+ )?(?:error|call failed)|error from cudaGetDeviceCount|(?:CUDA|Cuda|cuBLAS|cuDNN(?: Frontend)?) (?:[Ee]rror|fail)|GPUassert|DNN library initialization|unable to find an engine|find a valid cuDNN|CUDA_ERROR_[A-Z]|CUDA (?:driver )?initialization|CUDA driver version is insufficient|unsupported display driver|No CUDA GPUs are available|no CUDA-capable device|CU(?:BLAS|DNN)_STATUS_(?!SUCCESS)|NVRM: Xid|(?i:cuda runtime error|error \[CUDA\])|cu(?:FFT|solver|sparse|rand) error|CUDA(?:Runtime|Driver)Error|cudaError[A-Z]'
  says: a GPU call failed in a way that either the code or the node can cause
  advice: An Xid in the node's kernel log would settle it.
- name: storage
  cause: undecided
  match: 'Input/output error|Stale file handle|Transport endpoint is not connected|Cannot send after transport endpoint|Read-only file system|Host is down|Remote I/O error|Communication error on send|Structure needs cleaning|\] (?:No such device|Bad address)|unexpected pos \d+ vs|PytorchStreamWriter failed'
  says: a file system gave an error
  advice: Look at the node's mounts and at the file server.
- name: crash
  cause: undecided
  match: '[Bb]us error|Segmentation fault|SIGSEGV|SIGBUS|Illegal instruction|is killed by signal|(?:worker \(pid.{0,40}|thread) exited unexpectedly|BrokenProcessPool'
  says: a process crashed or was killed
  advice: The code, a lack of memory, a file server and the hardware can all do that. The node's kernel log may tell.
- name: nccl-error
  cause: fallout
  match: 'NCCL (?:[Ee]rror|WARN|operation|failure)|nccl(?:System|Internal|UnhandledCuda)Error|DistBackendError|watchdog thread terminated|[Gg]loo.{0,80}(?:rror|failed)'
  says: a collective failed
- name: exception
  cause: application
  match: '^\s*(?:Type|Key|Attribute|Name|Index|Syntax|FileNotFound|ModuleNotFound)Error: '
  says: the job raised an error of its own
- name: outside-error
  cause: vague
  match: '^\s*[\w.]*(?:Error|Exception): .{0,300}(?:CUDA error|NVML|NVLink|NVSHMEM|RDMA|\bibv_|\bUCX\b|[Tt]ime[d ]*out|[Cc]onnection|INTERNAL:|UNAVAILABLE:|UNKNOWN:|ABORTED:|MPI_ERR|TCPStore|monitoredBarrier|Stop_waiting|nvidia-smi|Interrupted system call|No route to host|[Uu]nreachable|name resolution|\b(?:died|dead)\b|root cause)|^\s*RuntimeError: cancelled|\.CheckpointException: |^\s*[\w.]*(?:Timeout|Connection|NVML|Died|Dead|Crashed|Unavailable|Internal|Unknown|Lost)\w*Error|^\s*EOFError'
  says: the job raised an error that may not be its own
- name: chained
  cause: stopped
  match: 'During handling of the above exception|The above exception was the direct cause'
  says: the output has an error that no signature knows
- name: exception
  cause: application
  match: '^\s*(?:\w+\.)*(?:[A-Z]\w*(?:Error|Exception)|Exception|StopIteration)(?:: \S|: *$)|^\s*(?:AssertionError|NotImplementedError|StopIteration)\s*$|(?:\.py|^torchrun|^deepspeed): error: |^\s*torch\._dynamo\.exc\.\w+: '
  says: the job raised an error of its own
- name: other-error
  cause: vague
  match: 'Traceback \(most recent call last\)|\b(?:FATAL|ERROR|CRITICAL)\b|\b(?:[Ff]atal|[Ee]rror):(?![ \d.]*$)|\w(?:Error|Exception)(?:\(\w+\))?: [^\s\d]|^\[[EF]\d{0,4} |^[EF]\d{4} \d\d:|Check failed|An error occurred|terminated normally, but|\bAborted\b|core dumped|terminate called|^Killed\s*$'
  says: the output has an error that no signature knows
  advice: Add a signature for it, if it comes again.

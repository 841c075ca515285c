# Xid codes of Ampere and newer GPUs: class, then meaning, then codes. A site overrides a class with the `classes`
# parameter of gpu.xid. The Fatal or Nonfatal in Xid 144-150, and the action that Xid 154 names, refine the class.
xid:
  replace:
    a row remap could not be recorded: [64]
  inspect:
    auxiliary power is missing: [54]
  reboot:
    the GPU has fallen off the bus: [79]
    key rotation error: [151]
  reset:
    the GPU stopped processing: [46]
    uncorrectable ECC error: [48]
    an internal microcontroller halted: [62]
    NVLink error: [74, 144, 145, 146, 147, 148, 149, 150, 155]
    uncontained memory error: [95]
    a context switch timed out: [109]  # disputed: some sites class it as application
    security fault: [110]
    the GSP firmware timed out: [119]
    GSP firmware error: [120]
    link training failed: [136]
    an ECC error that the driver could not handle: [140]
    the GPU failed to initialise: [143]
    a resource was retired: [156]
    fatal timeout: [158]
    fatal PCIe timeout: [167]
    the security processor halted: [169]
    uncorrectable DRAM error: [171]
    uncorrectable SRAM error: [172]
    # NVIDIA's driver names these, but its catalog gives no advice on them yet.
    secure NVLink error: [166, 170]
    the link to the Grace CPU failed: [173]
    the memory subsystem failed: [175]
  watch:
    high rate of corrected errors: [92]
    the driver asks for a recovery action: [154]
    a resource could not be retired: [157]
    the GPU's memory capacity is reduced: [168]
    correctable PCIe fault: [176]
  application:
    the GPU stopped working on a channel: [8]
    bad command stream: [11, 25, 32]
    engine exception: [13]
    GPU page fault: [31]
    copy engine error: [39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135]
    a channel stopped after a software fault: [43]
    video, JPEG or optical-flow engine error:
      [60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139]
    engine class error: [69]
    corrupt data was sent to the GPU: [80]
    contained memory error: [94]
    NVLink privilege error: [137]
  ignore:
    driver firmware error: [37, 38]
    context-switch fault or illegal driver access: [44, 66, 67]
    channels were torn down: [45]
    a row remap was recorded: [63]  # gpu.memory reports it for as long as it is pending
    vGPU start error: [78]
    InfoROM wear limit: [93]
    management-bus test message: [106, 107]
    error on the link to the Grace CPU: [121]
    CUDA fast-path error: [141]
    CHI non-data error: [159]
    memory channel repair: [160, 161]
    power-smoothing circuit notice: [162, 163, 164, 165]

# The class for each action that Xid 154 can name.
recovery_actions:
  None: ignore
  GPU Reset Required: reset
  Node Reboot Required: reboot
  Drain P2P: reset
  Drain and Reset: reset
  Recover IMEX Domain: restart-imex

# Trouble that the driver logs with no Xid: class, then meaning, then the words that kernel_patterns.py finds.
messages:
  inspect:
    the GPU's power cables are not connected: [does not have the necessary power cables]
  start:
    the GPU does not start:
      - RmInitAdapter failed
      - rm_init_adapter failed
      - failed to wait for GFW boot complete
      - Cannot initialize GSP firmware RM
      - unexpected WPR2 already up
    the GPU does not answer on the bus: [device inaccessible, config space inaccessible, giving up]
    this driver does not suit a GPU:
      [requires use of the NVIDIA open kernel modules, installed in this system is not supported]
    the driver could not take over a GPU:
      - probe routine failed
      - failed with error  # the kernel's own word on that probe
      - None of the NVIDIA devices were initialized
      - I/O region assigned to your NVIDIA device is invalid
  reboot:
    the driver has lost a GPU: [GPU lost from the bus]
    the unified memory driver had a fatal error: [uvm encountered global fatal error]
    the driver cannot read the state of the NVLinks: [Failed to update Rx Detect Link mask]
  reset:
    the driver says that a GPU needs a reset: [GPU likely needs to be reset, "Check failed: Reset required"]
  watch:
    a GPU did not answer the display driver:
      [Error while waiting for GPU progress, Idling display engine timed out, Failed to query display engine]
    # As when its slot's link goes down. The slot's own message does not say what card it holds.
    a GPU was removed while it was in use: [with non-zero usage count]

# Non-fatal SXids that only report an ECC error which the switch corrected.
corrected_sxids:
  [11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057, 19059, 19062, 19065, 19068, 19071,
   24001, 24002, 24003]

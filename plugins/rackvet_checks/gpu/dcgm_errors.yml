# What a DCGM error means for the node. The first match decides: an error's DCGM_FR_ code, then the name of its test
# (releases before 3.2 print no code), then its severity. What nothing matches goes by the last rule.
# DCGM's own severity comes last because it misleads: a failed row remap is RESET, a dead Fabric Manager is MONITOR.
# A rule's name is the code of its results. `only_if` narrows a rule to a situation that dcgm_rules.py knows.
rules:
  - name: not-applicable
    meaning: the test does not suit this GPU or this login
    codes: [48, 60, 68, 78, 90, 117]
    only_if: not-failed
    status: skip
    action: fix-config
    advice: ""
  - name: memory-busy
    meaning: the GPU's memory was busy before the test began
    codes: [38]
    only_if: nvbandwidth
    status: unknown
    action: fix-config
    advice: This says nothing of the hardware. Let the GPUs fall idle, and run the diagnostic again.
  - name: narrow-link
    meaning: the PCIe link is narrower or slower than DCGM expects
    codes: [45, 46]
    only_if: any-link-will-do
    status: warn
    action: watch
    advice: >-
      Some cards and slots are x8 by design. Compare LnkSta with LnkCap of the card and its slot in `sudo lspci -vv`.
      If this model should have x16, set gpu_pcie_width in its profile.
  - name: persistence-off
    meaning: persistence mode is off
    codes: [29]
    tests: [Persistence Mode]
    status: warn
    action: fix-config
    advice: >-
      This is a setting, not a hardware fault; without it every job waits for the driver to start.
      Run `sudo systemctl enable --now nvidia-persistenced`, or `sudo nvidia-smi -pm 1` until the next boot.
  - name: wrong-setting
    meaning: a setting is wrong
    codes: [20, 23, 28, 55, 61, 72, 74]
    tests: [Denylist, Blacklist, Environment Variables]
    severities: [5]
    status: warn
    action: fix-config
    advice: >-
      This is configuration, not a hardware fault. Correct what DCGM's message names (a driver that must not be loaded,
      a CUDA variable, ECC, a power cap, or devices hidden from this login), and run the diagnostic again.
  - name: graphics-processes
    meaning: graphics processes are using a GPU
    codes: [25]
    tests: [Graphics Processes]
    status: warn
    action: check-application
    advice: Find them with `nvidia-smi` and stop them; a display server is the usual one. The GPU needs no reset.
  - name: driver-files
    meaning: the driver's libraries or device files cannot be opened
    codes: [18, 22, 24]
    tests: [NVML Library, CUDA Main Library, Permissions and OS Blocks]
    status: fail
    action: fix-config
    advice: >-
      Jobs will meet the same error. Check `ldconfig -p | grep -e libcuda -e libnvidia-ml` and `ls -l /dev/nvidia*`,
      and reinstall the driver's packages if a library is missing.
  - name: no-verdict
    meaning: the test gave no verdict
    codes: [11, 19, 21, 26, 27, 32, 37, 47, 48, 49, 53, 60, 67, 68, 73, 78, 82, 89, 90, 91, 93, 96, 97, 117]
    status: unknown
    action: fix-config
    advice: >-
      It was stopped, does not suit this GPU, or DCGM itself had trouble. Mend what the message names, or restart
      nvidia-dcgm, and run the diagnostic again.
  - name: recovered
    meaning: errors that the hardware recovered from
    codes: [5, 16]
    severities: [1]
    status: warn
    action: watch
    advice: Keep the node in service, and look closer if this comes back.
  - name: contained
    meaning: a memory error was contained
    codes: [131]
    status: warn
    action: check-application
    advice: Only the application that met it was affected. Restart that application.
  - name: throttled
    meaning: heat or power slowed the GPU
    codes: [10, 12, 40, 41, 42, 43]
    status: warn
    action: inspect-hardware
    advice: >-
      Read the reasons with `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER`, and check the inlet temperature, fans and
      power supplies. If one GPU alone is hot, call the vendor.
  - name: needs-reset
    meaning: the GPU needs a reset
    codes: [4, 6, 81, 83, 84, 85, 103, 106, 125, 127, 128]
    tests: [Page Retirement/Row Remap]
    severities: [6]
    status: fail
    action: reset-gpu
    advice: >-
      Drain the node, run `sudo nvidia-smi --gpu-reset` or reboot, and run the diagnostic again.
      Call the vendor if the error comes back.
  - name: needs-reboot
    meaning: the driver asks for a reboot
    codes: [126]
    status: fail
    action: reboot
    advice: Drain the node, save the output of `sudo nvidia-bug-report.sh`, and reboot.
  - name: beyond-repair
    meaning: the GPU's memory cannot be repaired
    codes: [80, 118]
    status: fail
    action: replace-hardware
    advice: A reset does not mend this. Keep the node drained, run `sudo nvidia-bug-report.sh` and ask the vendor for an RMA.
  - name: faulty-memory
    meaning: GPU memory is faulty, or a computation gave wrong values
    codes: [7, 8, 52, 57, 58, 79, 111]
    status: fail
    action: inspect-hardware
    advice: >-
      Jobs on this GPU can give wrong results. Keep the node drained, run `sudo nvidia-bug-report.sh`, and ask the vendor
      for the field diagnostic.
  - name: inforom
    meaning: the InfoROM is corrupt
    codes: [9]
    tests: [Inforom]
    status: fail
    action: inspect-hardware
    advice: The GPU cannot keep its record of memory errors. Ask the vendor to reflash it.
  - name: pcie
    meaning: the PCIe link is faulty or degraded
    codes: [3, 45, 46, 98, 104, 107, 113, 114, 120]
    status: fail
    action: inspect-hardware
    advice: >-
      Compare LnkSta with LnkCap in `sudo lspci -vv`, and power-cycle the node. If it stays, have the vendor reseat the
      GPU tray.
  - name: nvlink
    meaning: NVLink or an NVSwitch is faulty
    codes: [13, 14, 15, 17, 70, 71, 86, 87, 88, 109, 115, 116, 119, 121]
    status: fail
    action: inspect-hardware
    advice: >-
      Read `nvidia-smi nvlink -s` and the kernel log's Xid and SXid lines, then reboot and run the diagnostic again.
      If it comes back, send the vendor the output of `sudo nvidia-bug-report.sh`.
  - name: fabric-down
    meaning: the NVLink fabric is not up
    codes: [99, 100, 108, 112, 123]
    status: fail
    action: restart-service
    advice: >-
      Read /var/log/fabricmanager.log, then run `sudo systemctl restart nvidia-fabricmanager` on the drained node.
      On a rack-scale system Fabric Manager runs on the switch trays.
  - name: imex-unhealthy
    meaning: the IMEX service is unhealthy
    codes: [122]
    status: fail
    action: restart-service
    advice: NVLink between nodes needs it. Check `systemctl status nvidia-imex`, and that its domain lists this node.
  - name: slow
    meaning: the GPU is slower than DCGM's limit
    codes: [30, 31, 50, 62, 63, 110]
    status: fail
    action: inspect-hardware
    advice: >-
      Run that test again alone, on an idle and cool node. If it is still slow, check the GPU's clocks, power limit and
      PCIe link, then call the vendor.
  - name: cuda-failed
    meaning: CUDA could not use the GPU
    codes: [51, 54, 56, 59, 66]
    status: fail
    action: check-application
    advice: >-
      Look with `nvidia-smi` for a process that holds the GPU or its memory, and for a driver upgraded without a reboot.
      Then run the diagnostic again; if only this GPU still fails, call the vendor.
  - name: test-failed
    meaning: the test failed
    codes: [69]
    status: fail
    action: inspect-hardware
    advice: >-
      Drain the node, read DCGM's message and the kernel log, and run the test again on the idle node. If it fails
      again, send the vendor the output of `sudo nvidia-bug-report.sh`.

# Why a run gave no verdict, by the exit status of dcgmi.
exits:
  - statuses: [217]
    advice: Another diagnostic was running, which is no fault of the node. Try again when it has ended.
  - statuses: [190, 203, 245]
    advice: The run was stopped or timed out. Run it again.
  - statuses: [202, 235, 244]
    advice: The host engine is paused, unreachable or of another version. Run `sudo systemctl restart nvidia-dcgm`.
  - statuses: [227, 239]
    advice: Start the host engine with `sudo systemctl enable --now nvidia-dcgm`; without it dcgmi needs root.
  - statuses: [198, 204, 215, 216]
    advice: The DCGM installation is incomplete. Reinstall it; 4.x also needs the package for the driver's CUDA major version.

---
# Sets driver_root, and in_driver: the words to put before one of the driver's tools. The GPU Operator keeps those in a
# root of their own.
- name: Find the driver's tools
  ansible.builtin.command:
    argv: [sh, -c, "command -v nvidia-smi || ls -d {{ operator_root | quote }}/usr/bin/nvidia-smi"]
  vars: &operator
    operator_root: "{{ rackvet_sysroot | default('') }}/run/nvidia/driver"
  register: tool
  changed_when: false
  failed_when: false

- name: Note where they are
  ansible.builtin.set_fact:
    driver_root: "{{ operator_root if operator_root in tool.stdout else rackvet_sysroot | default('') }}"
    in_driver: "{{ ['chroot', operator_root] if operator_root in tool.stdout else [] }}"
  vars: *operator

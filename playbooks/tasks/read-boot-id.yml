---
- name: Note the boot id
  ansible.builtin.command:
    argv: [cat, "{{ rackvet_sysroot | default('') }}/proc/sys/kernel/random/boot_id"]
  register: old_boot
  changed_when: false
  ignore_unreachable: true

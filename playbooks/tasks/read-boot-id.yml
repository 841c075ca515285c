---
- name: Note the boot id
  ansible.builtin.command:
    argv: [cat, "{{ rackvet_sysroot | default('') }}/proc/sys/kernel/random/boot_id"]
  timeout: 60 # a sick node can accept a login, and then hang
  register: old_boot
  changed_when: false
  ignore_errors: true
  ignore_unreachable: true

---
# It lasts until the next boot: to keep it, list the module in /etc/modules-load.d.
- name: Load nvidia_peermem
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Load the module
      ansible.builtin.command:
        argv: [modprobe, nvidia_peermem]
        creates: "{{ rackvet_sysroot | default('') }}/sys/module/nvidia_peermem"

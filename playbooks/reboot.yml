---
# rackvet_boot_seconds: how long the node may take to come back; 1800 unless set.
- name: Reboot and wait
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Read the boot id
      ansible.builtin.import_tasks: tasks/read-boot-id.yml

    - name: Refuse a node that does not answer
      ansible.builtin.assert:
        that: old_boot.rc | default(1) == 0
        fail_msg: "the node gave no boot id, so only its BMC can restart it: {{ old_boot.msg | default('') }}"

    # The shutdown may cut the login or kill the command, so only an exit status of its own is a refusal.
    - name: Reboot
      ansible.builtin.command:
        argv: [systemctl, reboot]
      register: request
      changed_when: true
      failed_when: request.cmd is defined and request.rc > 0
      ignore_unreachable: true

    - name: Wait for the boot
      ansible.builtin.import_tasks: tasks/wait-for-boot.yml

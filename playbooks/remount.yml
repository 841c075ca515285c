---
# rackvet_subjects: the mount points, each of which has to be in /etc/fstab.
- name: Mount file systems again
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Refuse the root file system
      ansible.builtin.assert:
        that: rackvet_subjects | reject('match', '/+[^/]') | list | length == 0
        fail_msg: a mount point has to be an absolute path other than /

    - name: Check that /etc/fstab can bring them back
      ansible.builtin.command:
        argv: [findmnt, --fstab, --mountpoint, "{{ item }}"]
        expand_argument_vars: false
      loop: "{{ rackvet_subjects }}"
      changed_when: false

    - name: Detach those that are mounted
      ansible.builtin.command:
        argv: [umount, --force, --lazy, --, "{{ item }}"]
        expand_argument_vars: false
      loop: "{{ rackvet_subjects }}"
      register: detached
      changed_when: detached.rc == 0
      failed_when: false

    - name: Mount them
      ansible.builtin.command:
        argv: [mount, --target, "{{ item }}"]
        expand_argument_vars: false
      loop: "{{ rackvet_subjects }}"
      changed_when: true

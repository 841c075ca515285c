---
# rackvet_subjects: the systemd units.
- name: Restart services
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Restart the services
      ansible.builtin.import_tasks: tasks/restart.yml
      vars:
        units: "{{ rackvet_subjects }}"

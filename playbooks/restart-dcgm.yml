---
# Health watches and job statistics start afresh.
- name: Restart DCGM
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Restart the host engine
      ansible.builtin.import_tasks: tasks/restart.yml
      vars:
        units: [nvidia-dcgm]

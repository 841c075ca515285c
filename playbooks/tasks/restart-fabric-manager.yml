---
- name: Restart the service
  ansible.builtin.import_tasks: restart.yml
  vars:
    units: [nvidia-fabricmanager]

- name: Wait for the fabric
  ansible.builtin.import_tasks: wait-for-fabric.yml

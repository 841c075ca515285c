---
# A job that uses NVLink would not survive this.
- name: Restart Fabric Manager
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Restart Fabric Manager
      ansible.builtin.import_tasks: tasks/restart-fabric-manager.yml

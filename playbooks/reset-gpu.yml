---
# rackvet_parts: the GPUs' UUIDs or bus ids.
# rackvet_gpu_holders: the units that keep a GPU open, in the order to stop them. Fabric Manager is not one of them: an
# NVSwitch system needs it running to reset a single GPU.
- name: Reset GPUs
  hosts: all
  gather_facts: false
  become: true
  vars:
    holders: "{{ rackvet_gpu_holders | default(['nvsm', 'nvidia-dcgm-exporter', 'nvidia-dcgm', 'nvidia-persistenced']) }}"
    running: "{{ states.results | selectattr('rc', 'eq', 0) | map(attribute='item') | list }}"
  tasks:
    - name: Refuse to guess the GPU
      ansible.builtin.assert:
        that: rackvet_parts | length > 0
        fail_msg: the finding does not say which GPU it is about

    - name: Find the services that hold the GPUs
      ansible.builtin.command:
        argv: [systemctl, is-active, --, "{{ item }}"]
      loop: "{{ holders }}"
      register: states
      changed_when: false
      failed_when: false

    - name: Reset with those services stopped
      block:
        - name: Stop the services
          ansible.builtin.command:
            argv: [systemctl, stop, --, "{{ item }}"]
          loop: "{{ running }}"
          changed_when: true

        - name: Reset the GPUs
          ansible.builtin.command:
            argv: [nvidia-smi, -r, -i, "{{ rackvet_parts | join(',') }}"]
            expand_argument_vars: false
          timeout: 600 # it can hang with the driver, and the services have to start again
          changed_when: true
      always:
        - name: Start the services again
          ansible.builtin.command:
            argv: [systemctl, start, --, "{{ item }}"]
          loop: "{{ running | reverse | list }}"
          changed_when: true

    - name: Wait for the fabric
      ansible.builtin.import_tasks: tasks/wait-for-fabric.yml

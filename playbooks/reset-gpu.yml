---
# rackvet_parts: the GPUs' UUIDs or bus ids.
# rackvet_gpu_holders: the units that keep a GPU open, in the order to stop them. Fabric Manager is not one of them: an
# NVSwitch system needs it running to reset a single GPU.
- name: Reset GPUs
  hosts: all
  gather_facts: false
  become: true
  vars:
    usual_holders: [nvsm, nvidia-dcgm-exporter, dcgm-exporter, nvidia-dcgm, nvidia-imex, nvidia-persistenced]
    gpus: "{{ rackvet_parts | join(',') }}"
    smi: "{{ in_driver + ['nvidia-smi'] }}"
    persistent: "{{ modes.stdout | default('') | regex_findall('(?m)^(GPU-[0-9a-f-]+), Enabled') }}"
    running: "{{ states.results | selectattr('rc', 'eq', 0) | map(attribute='item') | list }}"
  tasks:
    - name: Refuse to guess the GPU
      ansible.builtin.assert:
        that: rackvet_parts | length > 0
        fail_msg: the finding does not say which GPU it is about

    - name: Find the driver
      ansible.builtin.import_tasks: tasks/find-driver.yml

    - name: Find the services that hold the GPUs
      ansible.builtin.command:
        argv: [systemctl, is-active, --, "{{ item }}"]
      loop: "{{ rackvet_gpu_holders | default(usual_holders) }}"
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

        - name: Pause the GPU Operator's pods
          ansible.builtin.include_tasks: tasks/pause-operator-pods.yml
          when: rackvet_scheduler | default('') == 'kubernetes'

        # Where no service of the host keeps it, persistence mode holds the GPU by itself.
        - name: Read the persistence mode
          ansible.builtin.command:
            argv: "{{ smi + ['--query-gpu=uuid,persistence_mode', '--format=csv,noheader', '-i', gpus] }}"
            expand_argument_vars: false
          timeout: 60
          register: modes
          changed_when: false
          ignore_errors: true

        - name: Turn persistence mode off
          ansible.builtin.command:
            argv: "{{ smi + ['-pm', '0', '-i', item] }}"
          loop: "{{ persistent }}"
          timeout: 60
          changed_when: true

        - name: Name what still holds a GPU
          ansible.builtin.import_tasks: tasks/name-gpu-holders.yml

        # They may hold only other GPUs, so it is for the driver to refuse.
        - name: Reset the GPUs
          ansible.builtin.command:
            argv: "{{ smi + ['-r', '-i', gpus] }}"
            expand_argument_vars: false
          timeout: 600 # it can hang with the driver, and the services have to start again
          register: reset
          changed_when: reset.rc == 0
          ignore_errors: true

        - name: Stop if the reset was refused
          ansible.builtin.assert:
            that: reset is succeeded
            fail_msg: >-
              GPUs are held by: {{ gpu_holders | join(', ') or 'no process' }}.
              {{ reset.stdout | default('') or reset.stderr | default('') or reset.msg | default('') }}
      always:
        - name: Turn persistence mode on again
          ansible.builtin.command:
            argv: "{{ smi + ['-pm', '1', '-i', item] }}"
          loop: "{{ persistent }}"
          timeout: 60
          register: restored
          changed_when: true
          ignore_errors: true # the services have to start, and the audit that follows sees the mode

        - name: Restore the GPU Operator's pods
          ansible.builtin.include_tasks: tasks/restore-operator-pods.yml
          when: paused | default([]) | length > 0

        - name: Start the services again
          ansible.builtin.command:
            argv: [systemctl, start, --, "{{ item }}"]
          loop: "{{ running | reverse | list }}"
          changed_when: true

    - name: Wait for the fabric
      ansible.builtin.import_tasks: tasks/wait-for-fabric.yml

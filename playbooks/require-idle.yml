---
# With no scheduler to ask, this runs before every repair. It changes nothing.
- name: Refuse a node whose GPUs are in use
  hosts: all
  gather_facts: false
  become: true
  vars:
    listed: "{{ processes.rc | default(1) == 0 }}"
    users: "{{ processes.stdout_lines | default([]) | reject('match', 'WARNING|Warning') | join('; ') }}"
  tasks:
    - name: Find the driver
      ansible.builtin.import_tasks: tasks/find-driver.yml

    - name: List the GPU processes
      ansible.builtin.command:
        argv: "{{ in_driver + ['nvidia-smi', '--query-compute-apps=pid,process_name', '--format=csv,noheader'] }}"
      timeout: 30
      register: processes
      changed_when: false
      ignore_errors: true

    # Every CUDA process holds nvidia_uvm, and this list can be read while the driver is hung or mismatched.
    - name: Read the kernel's modules instead
      ansible.builtin.command:
        argv: [cat, "{{ rackvet_sysroot | default('') }}/proc/modules"]
      when: not listed
      register: modules
      changed_when: false

    - name: Refuse if there is one
      ansible.builtin.assert:
        that: (not users if listed else modules.stdout is not search('(?m)^nvidia_uvm [0-9]+ [1-9]'))
        fail_msg: "the GPUs are in use: {{ users if listed else 'a process holds nvidia_uvm' }}"

---
# Sets gpu_holders: each process that has a GPU's device open, in a container or not, as PID:NAME.
- name: List the open GPU devices
  ansible.builtin.command:
    argv: [sh, -c, "ls -l {{ rackvet_sysroot | default('') | quote }}/proc/*/fd | grep -E '^/|/dev/nvidia[0-9]+$'"]
    expand_argument_vars: false
  timeout: 60
  register: devices
  changed_when: false
  ignore_errors: true

- name: Read the names of their processes
  ansible.builtin.command:
    argv: "{{ ['grep', '-Hs', '.', '/dev/null'] + processes | map('regex_replace', '$', '/comm') | list }}"
  vars:
    processes: "{{ devices.stdout | default('') | regex_findall('(?m)^(/.*[0-9])/fd:\n[^/]') }}"
  register: names
  changed_when: false
  failed_when: false

- name: Note the processes that hold a GPU
  ansible.builtin.set_fact:
    gpu_holders: "{{ names.stdout | regex_findall('(?m)/([0-9]+)/comm:(.*)') | map('join', ':') | list }}"

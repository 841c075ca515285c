---
- name: Talk IPMI from the controller
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
    ansible_pipelining: true # a service account may have no home to write the module to
    session: >-
      {{ ['-H', rackvet_bmc.host, '-p', rackvet_bmc.port or 623, '-U', rackvet_bmc.user,
          '-f', rackvet_bmc.password_file, '-L', 'OPERATOR']
         + (['-C', rackvet_bmc.ipmi_cipher] if rackvet_bmc.ipmi_cipher is not none else []) }}
    is_off: "{{ 'Chassis Power is off' in power.stdout }}"
  block:
    - name: Read the power state
      ansible.builtin.command:
        argv: "{{ ['ipmitool', '-I', 'lanplus'] + session + ['chassis', 'power', 'status'] }}"
        expand_argument_vars: false
      register: power
      changed_when: false

    - name: Check the power state
      ansible.builtin.import_tasks: refuse-if-on.yml

    - name: Cycle the power
      ansible.builtin.command:
        argv: "{{ ['ipmitool', '-I', 'lanplus'] + session + ['chassis', 'power', 'on' if is_off else 'cycle'] }}"
        expand_argument_vars: false
      changed_when: true

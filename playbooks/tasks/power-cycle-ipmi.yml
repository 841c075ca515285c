---
- name: Talk IPMI from the controller
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
    ansible_pipelining: true # a service account may have no home to write the module to
    ipmitool: >-
      {{ ['ipmitool', '-I', 'lanplus', '-H', rackvet_bmc.host, '-p', rackvet_bmc.port or 623, '-U', rackvet_bmc.user,
          '-f', rackvet_bmc.password_file, '-L', 'OPERATOR'] }}
    first_cipher: "{{ 17 if rackvet_bmc.ipmi_cipher is none else rackvet_bmc.ipmi_cipher }}"
    cipher: "{{ first_cipher if second is skipped else 3 }}"
    is_off: "{{ 'Chassis Power is off' in (first if second is skipped else second).stdout }}"
  block:
    # As the checks do: suite 17, then 3. A suite is refused before the password is used.
    - name: Read the power state
      ansible.builtin.command:
        argv: "{{ ipmitool + ['-C', first_cipher, '-v', 'chassis', 'power', 'status'] }}"
        expand_argument_vars: false
      register: first
      changed_when: false
      failed_when:
        - first.rc != 0
        - rackvet_bmc.ipmi_cipher is not none or first.stderr is not search('open session response|Unsupported cipher')

    - name: Read it with the older cipher suite
      ansible.builtin.command:
        argv: "{{ ipmitool + ['-C', 3, 'chassis', 'power', 'status'] }}"
        expand_argument_vars: false
      when: first.rc != 0
      register: second
      changed_when: false

    - name: Check the power state
      ansible.builtin.import_tasks: refuse-if-on.yml

    - name: Cycle the power
      ansible.builtin.command:
        argv: "{{ ipmitool + ['-C', cipher, 'chassis', 'power', 'on' if is_off else 'cycle'] }}"
        expand_argument_vars: false
      changed_when: true

---
- name: Talk Redfish from the controller
  delegate_to: localhost
  become: false
  vars:
    ansible_become: false
    ansible_pipelining: true # or the module is written to a file, with the password in it
    address: "{{ '[%s]' % rackvet_bmc.host if ':' in rackvet_bmc.host else rackvet_bmc.host }}"
    bmc: https://{{ address }}:{{ rackvet_bmc.port or 443 }}
    is_off: "{{ system.json.PowerState == 'Off' }}"
    reset: "{{ system.json.Actions['#ComputerSystem.Reset'] }}"
    can_cycle: "{{ 'PowerCycle' in reset['ResetType@Redfish.AllowableValues'] | default(['PowerCycle']) }}"
  module_defaults:
    ansible.builtin.uri:
      url_username: "{{ rackvet_bmc.user }}"
      url_password: "{{ lookup('ansible.builtin.file', rackvet_bmc.password_file, rstrip=false) }}"
      force_basic_auth: true
      validate_certs: "{{ rackvet_bmc.verify_tls }}"
      ca_path: "{{ rackvet_bmc.ca_file or omit }}"
      follow_redirects: none
      use_proxy: false
      use_netrc: false
      timeout: 60
  block:
    - name: List the BMC's systems
      ansible.builtin.uri:
        url: "{{ bmc }}/redfish/v1/Systems"
      register: systems

    # The GPU tray is listed as a system too. Of an enclosure's several hosts, there is no telling which is this node.
    - name: Find the host among them
      ansible.builtin.set_fact:
        paths: >-
          {{ systems.json.Members | map('dict2items') | flatten | selectattr('key', 'eq', '@odata.id')
             | map(attribute='value') | reject('search', '/HGX_') | list }}

    - name: Refuse a BMC that has several hosts
      ansible.builtin.assert:
        that: paths | length == 1 and paths[0] is match('/redfish/v1/')
        fail_msg: the BMC does not list exactly one host

    - name: Read the power state
      ansible.builtin.uri:
        url: "{{ bmc }}{{ paths[0] }}"
      register: system

    - name: Check the power state
      ansible.builtin.import_tasks: refuse-if-on.yml

    - name: Cycle the power
      ansible.builtin.uri:
        url: "{{ bmc }}/{{ reset.target.lstrip('/') }}"
        method: POST
        body_format: json
        body:
          ResetType: "{{ 'On' if is_off else 'PowerCycle' if can_cycle else 'ForceRestart' }}"
        status_code: [200, 202, 204]
      changed_when: true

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
    reset_url: "{{ bmc }}/{{ reset.target.lstrip('/') }}"
    described: "{{ info.json.Parameters | default([]) | selectattr('Name', 'eq', 'ResetType') | first | default({}) }}"
    offered: >-
      {{ reset['ResetType@Redfish.AllowableValues'] | default(described.AllowableValues) | default(['ForceOff', 'On']) }}
    cycled: "{{ cycle.status | default(400) != 400 }}"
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
      status_code: [200, 202, 204]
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

    - name: Read the reset types that the BMC offers
      ansible.builtin.uri:
        url: "{{ bmc }}/{{ reset['@Redfish.ActionInfo'].lstrip('/') }}"
        status_code: [200, 404]
      when: "'@Redfish.ActionInfo' in reset"
      register: info

    # A restart would leave the GPUs powered.
    - name: Refuse a BMC that cannot cut the power
      ansible.builtin.assert:
        that: is_off or offered | intersect(['PowerCycle', 'ForceOff']) | length > 0
        fail_msg: the BMC offers neither PowerCycle nor ForceOff

    - name: Cycle the power
      ansible.builtin.uri:
        url: "{{ reset_url }}"
        method: POST
        body_format: json
        body: {ResetType: PowerCycle}
      when: not is_off and 'PowerCycle' in offered
      register: cycle
      changed_when: cycle.status != 400
      failed_when: cycle.status not in [200, 202, 204, 400] # a BMC can list it, and still refuse it

    - name: Switch the power off
      ansible.builtin.uri:
        url: "{{ reset_url }}"
        method: POST
        body_format: json
        body: {ResetType: ForceOff}
      when: not is_off and not cycled
      changed_when: true

    - name: Wait until the power is off
      ansible.builtin.uri:
        url: "{{ bmc }}{{ paths[0] }}"
      when: not is_off and not cycled
      register: switched
      until: switched.json.PowerState | default('') == 'Off'
      retries: 100
      delay: 3

    - name: Switch the power on
      ansible.builtin.uri:
        url: "{{ reset_url }}"
        method: POST
        body_format: json
        body:
          ResetType: "{{ 'ForceOn' if 'ForceOn' in offered and 'On' not in offered else 'On' }}"
      when: not cycled
      register: started
      until: started.status not in [409, 500, 503] # it is still busy switching off
      retries: 12
      delay: 5
      changed_when: true

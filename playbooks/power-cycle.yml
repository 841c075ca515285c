---
# rackvet_bmc: host, port, protocol, user, password_file, ca_file, verify_tls and ipmi_cipher.
# rackvet_only_if_off: refuse unless the BMC says that the power is off.
- name: Power-cycle through the BMC and wait
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Refuse a node that has no BMC login
      ansible.builtin.assert:
        that: rackvet_bmc is defined
        fail_msg: set bmc_host, bmc_user and bmc_password for this node

    - name: Read the boot id
      ansible.builtin.import_tasks: tasks/read-boot-id.yml

    - name: Ask the BMC by Redfish
      ansible.builtin.include_tasks: tasks/power-cycle-redfish.yml
      when: rackvet_bmc.protocol == 'redfish'

    - name: Ask the BMC by IPMI
      ansible.builtin.include_tasks: tasks/power-cycle-ipmi.yml
      when: rackvet_bmc.protocol == 'ipmi'

    - name: Wait for the boot
      ansible.builtin.import_tasks: tasks/wait-for-boot.yml

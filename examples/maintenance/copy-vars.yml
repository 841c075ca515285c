---
# Gives each node a copy of its rackvet variables in the inventory, for `rackvet gate`, which reads no inventory.
# Run it whenever they change:
#
#   ansible-playbook -i hosts.ini copy-vars.yml
- name: Copy each node's rackvet variables to it
  hosts: all
  gather_facts: false
  become: true
  vars:
    local_vars: /etc/rackvet/local_vars.yml
    copied: [rackvet_vars, rackvet_labels, rackvet_profile]
  tasks:
    - name: Make the folder
      ansible.builtin.file:
        path: "{{ local_vars | dirname }}"
        state: directory
        mode: u+rwx

    - name: Write the variables
      ansible.builtin.copy:
        content: "{{ dict(names | zip(names | map('extract', hostvars[inventory_hostname]))) | to_nice_yaml }}"
        dest: "{{ local_vars }}"
        mode: "0644"
      vars:
        names: "{{ copied | select('in', hostvars[inventory_hostname]) | list }}"

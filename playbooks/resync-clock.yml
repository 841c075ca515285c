---
# For chrony. The clock is stepped, which a running job may notice.
- name: Resynchronise the clock
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Ask the time servers again, and step the clock
      ansible.builtin.command:
        argv: "{{ ['chronyc'] + item }}"
      loop:
        - [online]
        - [burst, 4/4]
        - [waitsync, "12"]
        - [makestep]
      changed_when: true

---
- name: Lift the limit on starts
  ansible.builtin.command:
    argv: [systemctl, reset-failed, --, "{{ item }}"]
    expand_argument_vars: false
  loop: "{{ units }}"
  changed_when: false
  failed_when: false

- name: Restart the service
  ansible.builtin.command:
    argv: [systemctl, restart, --, "{{ item }}"]
    expand_argument_vars: false
  loop: "{{ units }}"
  changed_when: true

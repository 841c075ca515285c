---
- name: Refuse a node that may be running jobs
  ansible.builtin.assert:
    that: is_off or not rackvet_only_if_off | default(false)
    fail_msg: the node has power but does not answer, so there is no telling whether it runs a job

---
- name: Find the driver
  ansible.builtin.import_tasks: find-driver.yml

- name: Wait for the GPUs to join the fabric
  ansible.builtin.command:
    argv: "{{ in_driver + ['nvidia-smi', '-q', '-x'] }}"
  timeout: 60
  register: report
  until: "'<state>In Progress</state>' not in report.stdout | default('')"
  retries: 18
  delay: 10
  changed_when: false
  ignore_errors: true # the audit that follows is the judge

---
# It lasts until the driver is unloaded. Safe beside a running job.
- name: Enable persistence mode
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Start the persistence daemon, where there is one
      ansible.builtin.command:
        argv: [systemctl, start, --, nvidia-persistenced]
      changed_when: false
      failed_when: false

    - name: Find the driver
      ansible.builtin.import_tasks: tasks/find-driver.yml

    - name: Turn persistence mode on
      ansible.builtin.command:
        argv: "{{ in_driver + ['nvidia-smi', '-pm', '1'] }}"
      register: modes
      changed_when: modes.stdout_lines | reject('search', 'already|All done') | list | length > 0

---
# bug_report_folder: where on the controller to put a copy. The report also stays in /var/log on the node.
- name: Collect NVIDIA's bug report
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Find the driver
      ansible.builtin.import_tasks: tasks/find-driver.yml

    - name: Write /var/log/nvidia-bug-report.log.gz
      ansible.builtin.command:
        argv: "{{ in_driver + ['nvidia-bug-report.sh', '--output-file', '/var/log/nvidia-bug-report.log'] }}"
      timeout: 900 # it can hang with the driver
      changed_when: true

    - name: Fetch the report
      ansible.builtin.fetch:
        src: "{{ driver_root }}/var/log/nvidia-bug-report.log.gz"
        dest: "{{ bug_report_folder }}/{{ inventory_hostname }}-nvidia-bug-report.log.gz"
        flat: true
      when: bug_report_folder is defined

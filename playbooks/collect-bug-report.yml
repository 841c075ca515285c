---
# It is left on the node, as /var/log/nvidia-bug-report.log.gz.
- name: Collect NVIDIA's bug report
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Write /var/log/nvidia-bug-report.log.gz
      ansible.builtin.command:
        argv: [nvidia-bug-report.sh, --output-file, /var/log/nvidia-bug-report.log]
      timeout: 900 # it can hang with the driver
      changed_when: true

---
- name: Ask Kubernetes from the controller # noqa: ignore-errors
  delegate_to: localhost
  become: false
  ignore_errors: true # the services have to start, and the audit that follows sees a node that offers no GPU
  vars:
    ansible_become: false
    ansible_pipelining: true
  block:
    - name: Let the GPU Operator's pods come back
      ansible.builtin.command:
        argv: "{{ ['kubectl', 'label', '--overwrite', 'node', inventory_hostname] + settings }}"
      vars:
        settings: "{{ paused | map('regex_replace', '$', '=true') | list }}"
      timeout: 60
      changed_when: true

    - name: Wait for the node to offer its GPUs
      ansible.builtin.command:
        argv: [kubectl, get, node, "{{ inventory_hostname }}", '--output=jsonpath={.status.allocatable.nvidia\.com/gpu}']
      timeout: 60
      register: offered
      until: offered.stdout | default('') != '0'
      retries: 60
      delay: 5
      changed_when: false

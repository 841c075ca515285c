---
# The GPU Operator's pods hold every GPU. Each runs only while a label of the node is "true". Sets paused: those labels.
# Our value tells them from the labels that a site has turned off, even after a repair that was killed.
- name: Ask Kubernetes from the controller # noqa: ignore-errors
  delegate_to: localhost
  become: false
  ignore_errors: true # it is for the driver to refuse the reset
  vars:
    ansible_become: false
    ansible_pipelining: true
    ours: >-
      "(nvidia\.com/gpu\.deploy\.(?:device-plugin|dcgm(?:-exporter)?(?:-dra)?|gpu-feature-discovery|client))":"(?:true|paused-for-gpu-reset)"
  block:
    - name: Read the node's labels
      ansible.builtin.command:
        argv: [kubectl, get, node, "{{ inventory_hostname }}", "--output=jsonpath={.metadata.labels}"]
      timeout: 60
      register: labels
      changed_when: false

    - name: Note those of the GPU Operator's pods
      ansible.builtin.set_fact:
        paused: "{{ labels.stdout | default('') | regex_findall(ours) }}"

    - name: Pause those pods
      ansible.builtin.command:
        argv: "{{ ['kubectl', 'label', '--overwrite', 'node', inventory_hostname] + settings }}"
      vars:
        settings: "{{ paused | map('regex_replace', '$', '=paused-for-gpu-reset') | list }}"
      when: paused | length > 0
      timeout: 60
      register: pausing
      changed_when: true

    - name: Wait for them to go
      ansible.builtin.command:
        argv:
          - kubectl
          - get
          - pods
          - --all-namespaces
          - --field-selector=spec.nodeName={{ inventory_hostname }}
          - --output=jsonpath={.items[*].spec.nodeSelector}
      when: pausing is changed and pausing is succeeded
      timeout: 60
      register: selectors
      until: selectors.stdout | default('') | regex_findall(ours) | length == 0
      retries: 60
      delay: 5
      changed_when: false

---
# It ends when the node is gone, or already has a new boot id.
- name: Wait for the node to go down
  ansible.builtin.command: &read_boot_id
    argv: [cat, "{{ rackvet_sysroot | default('') }}/proc/sys/kernel/random/boot_id"]
  register: boot
  until: boot.stdout | default('') not in ['', old_boot.stdout | default('')]
  retries: 90
  delay: 10
  changed_when: false
  ignore_unreachable: true

- name: Wait for the node to come back
  ansible.builtin.wait_for_connection:
    timeout: "{{ rackvet_boot_seconds | default(1800) }}"
    connect_timeout: 20
    sleep: 10

- name: Confirm that it has booted again
  ansible.builtin.command: *read_boot_id
  register: boot
  changed_when: false
  failed_when: boot.rc != 0 or boot.stdout == old_boot.stdout | default('')

- name: Wait for the fabric
  ansible.builtin.import_tasks: wait-for-fabric.yml

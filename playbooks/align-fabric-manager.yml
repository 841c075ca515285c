---
# rackvet_expected: a list of one, the driver's version. For apt; it removes no package, so it stays in one driver branch.
- name: Align Fabric Manager with the driver
  hosts: all
  gather_facts: false
  become: true
  vars:
    packages: "{{ installed.stdout | regex_findall('(?m)^installed (nvidia-fabricmanager(?:-[0-9]+)?) ') }}"
    versions: "{{ offered.stdout | regex_findall('[|] +(' ~ rackvet_expected[0] | regex_escape ~ '-[^ ]+) +[|]') }}"
  tasks:
    - name: Find the installed package
      ansible.builtin.command:
        argv: [dpkg-query, --show, '--showformat=${db:Status-Status} ${Package} ${Version}\n', "nvidia-fabricmanager*"]
        expand_argument_vars: false
      register: installed
      changed_when: false

    - name: Refuse to guess the package
      ansible.builtin.assert:
        that: packages | length > 0
        fail_msg: Fabric Manager was not installed from a package

    - name: List the versions on offer
      ansible.builtin.command:
        argv: [apt-cache, madison, "{{ packages[0] }}"]
      register: offered
      changed_when: false

    - name: Refuse any other version than the driver's
      ansible.builtin.assert:
        that: versions | length > 0
        fail_msg: apt offers no {{ packages[0] }} of the driver's version

    - name: Install it
      ansible.builtin.command:
        argv:
          - apt-get
          - install
          - --yes
          - --no-remove
          - --allow-downgrades
          - --option=Dpkg::Options::=--force-confold
          - "{{ packages[0] }}={{ versions[0] }}"
        expand_argument_vars: false
      environment:
        DEBIAN_FRONTEND: noninteractive
        NEEDRESTART_MODE: l # list the services that use old libraries, and restart none
      when: packages[0] ~ ' ' ~ versions[0] not in installed.stdout
      changed_when: true

    - name: Restart Fabric Manager
      ansible.builtin.import_tasks: tasks/restart-fabric-manager.yml

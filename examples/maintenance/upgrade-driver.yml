---
# Takes the driver, Fabric Manager, NSCQ and IMEX to one version, in one apt transaction: the last three work only with
# their own version of the driver. It also changes the branch, as from 570 to 590, and goes back to an older version.
# It changes nothing if apt lacks one of them, or would remove anything else. The new driver is loaded by the reboot:
#
#   rackvet maintain upgrade-driver.yml -w 'dgx[01-32]' -e driver=570.124.06 --var driver=570.124.06 --reboot --apply
- name: Upgrade the driver, Fabric Manager and IMEX together
  hosts: all
  gather_facts: false
  become: true
  vars:
    # A package of the driver has a version like 570.124.06. Those that are left out go their own way, or follow as
    # dependencies under a name that changes with each version.
    of_the_driver: '(?m)^installed ((?:[a-z0-9-]*nvidia|cuda-drivers)[a-z0-9.-]*) (?:[0-9]+:)?[0-9]{3}[.][0-9]+\S*$'
    left_out: "nvidia-settings|nvidia-firmware-.*[.]|.*-[0-9]+[.][0-9]+[.][0-9]+(-|$)"
    packages: "{{ installed.stdout | regex_findall(of_the_driver) | reject('match', left_out) | list }}"
    # A name holds its branch, as nvidia-imex-570 does, or holds none. So a package's successor has one of two names.
    branch: "{{ driver.partition('.')[0] }}"
    a_branch: "-[0-9]{3}(?=-|$)"
    bare: "{{ packages | map('regex_replace', a_branch, '') | list }}"
    branched: "{{ bare | map('regex_replace', '((-server)?(-open)?)$', '-' ~ branch ~ '\\g<1>', count=1) | list }}"
    an_offer: '(?m)^ *(\S+) +[|] +((?:[0-9]+:)?{{ driver | regex_escape }}-\S+) +[|]'
    # A library that the new branch no longer has may go. These may not, nor may one that is of that branch already.
    vital: "driver|dkms|headless|nvidia-open|fabricmanager|nscq|imex|-{{ branch }}(-|$)"
    lacking: "{{ successors | dict2items | rejectattr('value') | map(attribute='key') | select('search', vital) }}"
    wanted: "{{ successors.values() | select | unique | list }}"
    change: >-
      {{ ['apt-get', 'install', '--yes', '--allow-downgrades', '--option=Dpkg::Options::=--force-confold']
         + wanted | zip(wanted | map('extract', offers)) | map('join', '=') | list
         + packages | reject('in', wanted) | map('regex_replace', '$', '-') | list }}
    removed: "{{ rehearsal.stdout | regex_findall('(?m)^Remv ([^ :]+)') | reject('in', packages) | list }}"
  tasks:
    - name: Require a version
      ansible.builtin.assert:
        that: driver | default('') is match('[0-9]{3}([.][0-9]+)+$')
        fail_msg: give the driver's whole version, as in -e driver=570.124.06

    - name: List the installed packages
      ansible.builtin.command:
        argv: [dpkg-query, --show, '--showformat=${db:Status-Status} ${Package} ${Version}\n']
        expand_argument_vars: false
      register: installed
      changed_when: false

    - name: Refuse a driver that is not from packages
      ansible.builtin.assert:
        that: packages | length > 0
        fail_msg: no package of the driver is installed

    - name: Refresh the lists of packages
      ansible.builtin.command:
        argv: [apt-get, update]
      changed_when: false

    - name: List the versions on offer
      ansible.builtin.command:
        argv: "{{ ['apt-cache', 'madison'] + (packages + branched + bare) | unique }}"
      register: offered
      changed_when: false

    - name: Read the offers
      ansible.builtin.set_fact:
        offers: "{{ dict(offered.stdout | regex_findall(an_offer) | reverse | list) }}"

    - name: Find each package's successor
      ansible.builtin.set_fact:
        successors: "{{ successors | default({}) | combine({item[0]: on_offer}) }}"
      vars:
        on_offer: "{{ item | select('in', offers) | first | default('') }}"
      loop: "{{ packages | zip(branched, bare) | list }}"

    - name: Refuse to upgrade only some of them
      ansible.builtin.assert:
        that: lacking | length == 0
        fail_msg: apt offers no {{ driver }} of {{ lacking | join(', ') }}

    - name: Rehearse the change
      ansible.builtin.command:
        argv: "{{ change + ['--simulate'] }}"
        expand_argument_vars: false
      register: rehearsal
      changed_when: false

    - name: Refuse to remove anything else
      ansible.builtin.assert:
        that: removed | reject('match', left_out) | list | length == 0
        fail_msg: apt would also remove {{ removed | join(', ') }}

    - name: Install them
      ansible.builtin.command:
        argv: "{{ change }}"
        expand_argument_vars: false
      environment:
        DEBIAN_FRONTEND: noninteractive
        NEEDRESTART_MODE: l # list the services that use old libraries, and restart none
      changed_when: true

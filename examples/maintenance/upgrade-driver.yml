---
# Takes the driver, Fabric Manager, NSCQ and IMEX to one version, in one apt transaction: the last three work only with
# their own version of the driver. It installs only what the node already has and removes nothing, so it stays within
# one driver branch. It also goes back to an older version. The new driver is loaded by the reboot:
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
    left_out: "nvidia-settings|nvidia-firmware-.*[.]|.*-[0-9]+[.][0-9]+[.][0-9]+-"
    packages: "{{ installed.stdout | regex_findall(of_the_driver) | reject('match', left_out) | list }}"
    an_offer: '(?m)^ *(\S+) +[|] +((?:[0-9]+:)?{{ driver | regex_escape }}-\S+) +[|]'
    offers: "{{ dict(offered.stdout | regex_findall(an_offer) | reverse | list) }}"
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
        argv: "{{ ['apt-cache', 'madison'] + packages }}"
      register: offered
      changed_when: false

    - name: Refuse to upgrade only some of them
      ansible.builtin.assert:
        that: packages | difference(offers | list) | length == 0
        fail_msg: apt offers no {{ driver }} of {{ packages | difference(offers | list) | join(', ') }}

    - name: Install them
      ansible.builtin.command:
        argv: "{{ install + packages | zip(packages | map('extract', offers)) | map('join', '=') | list }}"
        expand_argument_vars: false
      vars:
        install: [apt-get, install, --yes, --no-remove, --allow-downgrades, --option=Dpkg::Options::=--force-confold]
      environment:
        DEBIAN_FRONTEND: noninteractive
        NEEDRESTART_MODE: l # list the services that use old libraries, and restart none
      changed_when: true

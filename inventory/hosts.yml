# rackvet run audit -i inventory/hosts.yml
# Replace the names with your own. docs/inventories.md lists the variables.
all:
  vars:
    ansible_user: ops
  children:
    dgx:
      hosts:
        dgx[01:16].cluster.example:
      vars:
        bmc_host: "{{ inventory_hostname_short }}-bmc.cluster.example"
        bmc_user: monitor
        # The password comes from RACKVET_BMC_PASSWORD, or from bmc_password in a vault.
    login:
      hosts:
        login01.cluster.example:
          rackvet_profile: generic

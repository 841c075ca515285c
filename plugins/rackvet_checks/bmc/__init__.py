"""The BMC checks. Redfish and IPMI answers are parsed into the same records, so each rule is written once."""

"""Files in, validated records out: runbooks, inventories, profiles, site settings and plugins."""

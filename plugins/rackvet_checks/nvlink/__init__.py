"""NVLink and Fabric Manager."""

"""The first hour on a cluster: init, doctor, import-nhc and the JSON Schemas."""

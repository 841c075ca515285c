"""Tells which nodes of a GPU cluster are unfit. `rackvet.api` is the only public module."""

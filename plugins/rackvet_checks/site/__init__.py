"""What `rackvet init` learns about a site."""

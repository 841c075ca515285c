"""The simulated cluster behind `rackvet demo`: stand-in tools and files on the far side of a real SSH login."""

"""The farfleet command line and the simulated fleet."""

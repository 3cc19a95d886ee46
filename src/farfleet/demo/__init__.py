"""`farfleet demo`, and the simulated nodes of examples/fleet."""

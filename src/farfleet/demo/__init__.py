"""The example fleet, on simulated hardware."""

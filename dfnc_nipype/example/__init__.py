"""The simulated example study."""

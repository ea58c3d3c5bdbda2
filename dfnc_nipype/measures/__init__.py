"""What is measured on each run's sequence of states."""

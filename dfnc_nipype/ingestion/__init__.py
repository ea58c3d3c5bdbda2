"""Finding the runs: who is who, and which were asked for."""

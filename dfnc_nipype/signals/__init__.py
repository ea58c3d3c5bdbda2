"""Each run's region signals: extraction, censoring, cleaning and coverage."""

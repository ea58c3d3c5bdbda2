"""From a run's signals to its frames. Each kind of frame is a module, listed in ``kinds``."""

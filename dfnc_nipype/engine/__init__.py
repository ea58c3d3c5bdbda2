"""Running the stages safely on one OUTPUT: what is stale, who may work on it, and what a job needs."""

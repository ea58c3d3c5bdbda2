"""Finding runs, reading images, tables and atlases, and writing derivatives."""

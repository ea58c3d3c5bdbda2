"""File formats: reading and writing images, tables and matrices, and the names in OUTPUT."""

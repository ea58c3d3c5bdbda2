"""The regions: atlases, their labels split by HDBSCAN, and ICA."""

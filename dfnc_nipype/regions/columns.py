"""What the columns of the regions' tables mean."""

COLUMNS = {
    **{axis: f"The {axis} coordinate of the region's centre, or of a component's peak, in mm." for axis in "xyz"},
    "parent": "The atlas label that the region lies in.",
    "parent_index": "That label's value in the atlas.",
    "network": "The network that the region came with; in nodes.tsv, or else its community in static connectivity.",
    "volume": "Size in cubic millimetres.",
    "outcome": "Whether the label was split, stayed whole or was left out, and why.",
    "n_regions": "The number of regions made of the label.",
    "silhouette": "Mean silhouette of the label's regions, among its principal components.",
    "split_half_shared": (
        "Voxels that two halves of the sample both keep, over those that either keeps; n/a if they were not compared."
    ),
    "split_half_rand": "Adjusted Rand index of their regions on those voxels; 0 if a half leaves the label whole.",
    "kept_share": "Share of the label's voxels within the study's mask that belong to a region.",
    "min_coverage": "The lowest coverage in any run.",
    "n_runs_missing": "Runs in which the region is under --min-coverage, constant or missing.",
    "kept": "Whether the region is in the analysis.",
}

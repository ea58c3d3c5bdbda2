# The regions paper: Talairach labels, split for each person by PCA and HDBSCAN.
# For the parcellation and participant levels.
atlas: talairach
per_person: true
cluster_selection: eom
connected: false

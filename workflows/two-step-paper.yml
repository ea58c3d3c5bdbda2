# Sendi et al. (2022): NeuroMark components, and two-step clustering without refinement.
# Add --template with the NeuroMark maps, or --timeseries with their time courses.
# The paper does not give its window, taper or filter, so those stay at the defaults.
regions: ica
smoothing: 6
dummy_scans: 5
max_order: 6
batch_size: 1  # its fastest setting; elsewhere it uses 3% of the people
refine: false

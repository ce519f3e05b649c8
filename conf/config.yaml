# The value of every key that a command, a study or a call omits.
# A plugin's defaults are in its signature: see `mlbench list`.
name: adhoc

manifold: swiss_roll
n: 2000
seed: 0
sampling: uniform
noise: 0.0
ambient_dim: null
lift: rotation       # how ambient_dim is reached
lift_scale: 0.5      # the bending length of lift=fourier, over the sample's radius
test_fraction: null  # of the rows, which the fit omits and the method then maps

denoise: none
neighbors: knn
kernel: gaussian
embedding: isomap
selection: none
refinement: none
metrics: [geodesic, neighborhood, rep, injectivity, chart, graph, denoising, labels]

dim: null            # the manifold's default; 2 for arrays and files
intrinsic_dim: null  # the manifold's; estimated for arrays and files

tune:
  budget: null       # candidates for each method and data set; null: no tuning
  seeds: null        # samples for each candidate; 3
  score: null        # the ranking score
tuning_fraction: null  # of a file's rows, which evaluation omits; 0.5 in a tuned study

jobs: null           # all cores
timeout: null        # seconds per stage
engine:
  name: local
  address: null
tracking_uri: null   # an MLflow server instead of the local mirror

plugins: []
sweep: []

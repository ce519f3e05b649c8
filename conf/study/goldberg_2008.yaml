# Goldberg et al. 2008, figures 4 and 5: an 81 x 41 grid keeps full rank, and an 81 x 39 grid collapses.
# Our strip is 1 high, so the paper's bandwidth of √2 grid steps is √2/40 and √2/38.
name: goldberg_2008
manifold: strip
sampling: grid
metrics: [rep, geodesic]
sweep:
  - manifold.aspect=2 n=3321 embedding=laplacian_eigenmaps neighbors.k=8 kernel.floor=0
  - manifold.aspect=2.1052631578947367 n=3159 embedding=laplacian_eigenmaps neighbors.k=8 kernel.floor=0
  - manifold.aspect=2 n=3321 embedding=diffusion_maps
    neighbors=radius neighbors.radius=0.11 kernel.bandwidth=0.0353553
  - manifold.aspect=2.1052631578947367 n=3159 embedding=diffusion_maps
    neighbors=radius neighbors.radius=0.116 kernel.bandwidth=0.0372161

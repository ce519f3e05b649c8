# Coifman and Lafon 2006: an unevenly sampled closed curve maps to a circle with alpha=1, and not with alpha=0.
name: coifman_lafon_2006
plugins: [published.py]
manifold: circle
n: 2000
sampling: skewed
neighbors: {name: radius, radius: 0.3}
embedding: {name: diffusion_maps, scaling: none}
metrics: [roundness, geodesic, rep]
sweep:
  - embedding.alpha=0,1 seed=range(5)

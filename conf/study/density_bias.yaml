# How non-uniform sampling biases spectral methods, and how much alpha=1 corrects on each graph.
name: density_bias
n: 4000
metrics: [geodesic, chart, rep, spectrum]
sweep:
  - manifold=strip,circle manifold.aspect=1.5 sampling=uniform,skewed neighbors=knn,radius
    embedding=diffusion_maps embedding.alpha=0,0.5,1 seed=range(5)

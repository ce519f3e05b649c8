# Perrault-Joncas and Meilă 2013: a path of length π/2 on a hemisphere, measured with each embedding's metric.
name: perrault_joncas_2013
plugins: [published.py]
manifold: {name: sphere, cap_degrees: 90}
n: 2000
dim: 2
metrics: [quarter_circle, riemannian, rep]
sweep:
  - embedding=isomap,ltsa,diffusion_maps seed=range(5)

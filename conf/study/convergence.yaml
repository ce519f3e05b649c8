# How fast the graph Laplacian's eigenvalues approach the Laplace-Beltrami spectrum, with fixed and growing k.
name: convergence
embedding: diffusion_maps
dim: 8  # the eigenvalues compared: on the sphere, two whole eigenspaces
metrics: [spectrum, rep]
display_names: {diffusion_maps: Diffusion maps, spectrum_error: Largest relative eigenvalue error}
sweep:
  - manifold=sphere,strip n=logspace(500,8000,5) seed=range(10)
    neighbors.k=15,"${eval:'round(2 * ${n} ** 0.4)'}"

# Dsilva et al. 2018: the eigenvectors that go round a torus's tube, and a strip's aspect from its eigenvalues.
# The paper's kernel is dense, so every other point is a neighbour. Its h² of 0.045 is a bandwidth of 0.2121.
name: dsilva_2018
plugins: [published.py]
n: 2000
neighbors: {k: 1999}
embedding: {name: diffusion_maps, alpha: 0}
selection: residual
sweep:
  - manifold=torus manifold.major_radius=3,5,10 sampling=parameter dim=4 kernel=median_width
    metrics=[rep] seed=range(3)
  - manifold=strip manifold.aspect=2,4,8 kernel.bandwidth=0.212132 metrics=[rep,eigenvalue_aspect] seed=range(3)

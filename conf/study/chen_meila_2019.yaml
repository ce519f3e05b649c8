# Chen and Meilă 2019: the eigenvectors that IES selects on their strips D1 and D2 and their tori D7 and D8.
# Their strip is 8π x 4. Ours is 1 high, so its noise, bandwidth and radius are a quarter of theirs.
name: chen_meila_2019
n: 10000
neighbors: radius
embedding: diffusion_maps
selection: ies
metrics: [rep]
sweep:
  - manifold=strip manifold.aspect=6.283185307179586 manifold.hole=0,[0.16666666666666666,0.3333333333333333]
    ambient_dim=3 noise=0.0125 kernel.bandwidth=0.0625 neighbors.radius=0.1875 seed=range(3)
  - manifold=stretched_torus manifold.major_radius=3 manifold.stretch=8 manifold.extra_dims=10
    sampling=parameter noise=0.1 kernel.bandwidth=1.5 neighbors.radius=4.5 seed=range(3)
  - manifold=stretched_torus manifold.major_radius=10 manifold.stretch=2 manifold.extra_dims=10
    sampling=parameter noise=0.1 kernel.bandwidth=1.5 neighbors.radius=4.5 seed=range(3)

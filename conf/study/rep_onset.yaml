# Where eigenvector methods collapse as strips, rolls and tori grow longer, against the theory.
# Aspects run from about 1 to 16 and avoid integers, where two eigenvalues tie.
# The roll unrolls to a length of 89.4, so its aspect is 89.4 / height. A torus's is its major radius.
name: rep_onset
n: 4000
metrics: [geodesic, rep, injectivity, chart, graph]
sweep:
  - manifold=strip manifold.aspect=1.1,1.5,1.8,2.2,2.5,3.5,4.5,6.5,8.5,12.5,15.5
    embedding=isomap,diffusion_maps,laplacian_eigenmaps,lle,ltsa seed=range(5)
  - manifold=swiss_roll manifold.height=81,60,50,41,36,25.5,20,13.7,10.5,7.15,5.77
    embedding=isomap,diffusion_maps,laplacian_eigenmaps,lle,ltsa seed=range(5)
  - manifold=torus manifold.major_radius=1.2,1.5,1.8,2.2,2.5,3.5,4.5,6.5,8.5,12.5,15.5
    embedding=isomap,diffusion_maps,laplacian_eigenmaps,lle,ltsa seed=range(5)

# Which methods keep distances on a strip, a Swiss roll and a torus, and which collapse.
name: default
n: 2000
sweep:
  - manifold=strip,swiss_roll seed=range(5)
    embedding=pca,isomap,laplacian_eigenmaps,diffusion_maps,lle,ltsa,true_chart
  - manifold=torus seed=range(5)
    embedding=pca,isomap,laplacian_eigenmaps,diffusion_maps,lle,ltsa

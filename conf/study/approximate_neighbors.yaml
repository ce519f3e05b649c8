# What an approximate search costs in recall and in scores, on a noisy roll in 100 dimensions.
name: approximate_neighbors
manifold: swiss_roll
n: 5000
ambient_dim: 100
noise: 0.01
sweep:
  - neighbors=knn,nndescent embedding=isomap,ltsa seed=range(5)
  - neighbors=nndescent neighbors.trees=2,4 neighbors.iterations=1,3 embedding=isomap,ltsa seed=range(5)

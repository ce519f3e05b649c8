# Van der Maaten et al. 2009, table 4: trustworthiness on a noisy Swiss roll, at the best k from 5 to 15.
# At k=5 the graph may be disconnected, so it is bridged.
name: van_der_maaten_2009
manifold: {name: swiss_roll, height: 30}
n: 5000
sampling: parameter
noise: 0.05
neighbors: {connect: true}
metrics: [neighborhood, rep]
sweep:
  - embedding=pca,isomap,lle,ltsa neighbors.k=range(5,16) seed=range(3)

# How much noise each method tolerates on a Swiss roll, whose layers lie 6.3 apart, and the gain from denoising.
name: noise
manifold: swiss_roll
n: 4000
sweep:
  - noise=0,0.1,0.2,0.4,0.6,0.8 embedding=isomap,lle,ltsa,true_chart seed=range(5)
  - noise=0.1,0.2,0.4,0.6,0.8 embedding=isomap,ltsa denoise=local_pca,multiscale_pca,scms seed=range(5)

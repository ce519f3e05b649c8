# What corrects a collapse: selecting eigenvectors, then refining the result, beside Isomap and the true chart.
name: rep_cures
n: 4000
metrics: [geodesic, neighborhood, rep, chart]
sweep:
  - manifold=strip manifold.aspect=2.5,4.5,8.5,16.5 embedding=diffusion_maps,isomap,true_chart
    selection=none,ies,residual seed=range(5)
  - manifold=strip manifold.aspect=2.5,4.5,8.5,16.5 embedding=diffusion_maps
    selection=ies refinement=riemannian,isometric seed=range(5)
  - manifold=swiss_roll manifold.hole=0.5 embedding=diffusion_maps,isomap,true_chart
    selection=none,ies,residual seed=range(5)
  - manifold=swiss_roll manifold.hole=0.5 embedding=diffusion_maps
    selection=ies refinement=riemannian,isometric seed=range(5)
  - manifold=torus manifold.major_radius=6 embedding=diffusion_maps,isomap
    selection=none,ies,residual seed=range(5)

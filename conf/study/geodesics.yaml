# Which methods keep true geodesic distances on flat, holed, curved and closed surfaces, beside the controls.
name: geodesics
n: 3000
metrics: [geodesic, neighborhood, rep, chart, graph]
sweep:
  - manifold=swiss_roll manifold.hole=0,0.5 seed=range(5)
    embedding=pca,isomap,landmark_isomap,diffusion_maps,lle,ltsa,hessian_lle,true_chart,identity,random
  - manifold=sphere,gaussian_bump,torus,flat_torus manifold.cap_degrees=90 seed=range(5)
    embedding=pca,isomap,landmark_isomap,diffusion_maps,lle,ltsa,hessian_lle,identity,random
  - manifold=swiss_roll manifold.hole=0,0.5 embedding=isomap refinement=isometric seed=range(5)
  - manifold=sphere,gaussian_bump manifold.cap_degrees=90 embedding=isomap refinement=isometric seed=range(5)

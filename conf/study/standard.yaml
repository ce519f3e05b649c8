# The standard benchmark: tuned baselines on 15 data sets. Add embedding=NAME to run only that method.
# docs/benchmark.md gives the rule that chose them. A change needs a new SUITE_VERSION and `make reference`.
name: standard
n: 1000
tune: {budget: 7, seeds: 2, score: affine_geodesic_stress}
metrics: [geodesic, neighborhood, rep, injectivity, graph, labels]
embedding: diffusion_maps  # for a selection or refinement that is given without an embedding
sweep:
  - seed=range(8) manifold=spiral
  - seed=range(8) manifold=swiss_roll
  - seed=range(8) manifold=swiss_roll manifold.hole=0.5
  - seed=range(8) manifold=swiss_roll noise=0.5
  - seed=range(8) manifold=s_curve sampling=skewed
  - seed=range(8) manifold=strip manifold.aspect=8 ambient_dim=64 lift=fourier
  - seed=range(8) manifold=sphere manifold.cap_degrees=90
  - seed=range(8) manifold=blob_images
  - seed=range(8) manifold=sphere ambient_dim=64 lift=fourier
  - seed=range(8) manifold=torus ambient_dim=64 lift=fourier
  - seed=range(8) manifold=klein_bottle ambient_dim=64 lift=fourier
  - seed=range(8) manifold=rotation_group ambient_dim=64 lift=fourier
  - seed=range(8) manifold=box manifold.dimension=3 ambient_dim=64 lift=fourier
  - seed=range(8) manifold=box manifold.dimension=4 ambient_dim=64 lift=fourier
  - seed=range(8) manifold=box manifold.dimension=5 ambient_dim=64 lift=fourier
baselines:
  - embedding=pca,kernel_pca,isomap,lle,modified_lle,hessian_lle,ltsa,laplacian_eigenmaps,diffusion_maps
  - embedding=metric_mds embedding.distance=graph
  - embedding=tsne,umap,phate,pacmap
  - embedding=diffusion_maps selection=ies,residual
  - embedding=diffusion_maps selection=ies refinement=isometric
  - embedding=isomap refinement=riemannian
display_names:
  spiral: Spiral
  swiss_roll: Swiss roll
  manifold=swiss_roll manifold.hole=0 noise=0: Swiss roll
  manifold=swiss_roll manifold.hole=0.5 noise=0: Roll with a hole
  manifold=swiss_roll manifold.hole=0 noise=0.5: Noisy roll
  manifold=s_curve sampling=skewed: Uneven S-curve
  manifold=strip manifold.aspect=8: Long strip
  manifold=sphere manifold.cap_degrees=90: Hemisphere
  blob_images: Blob images
  sphere: Sphere
  manifold=sphere manifold.cap_degrees=180: Sphere
  torus: Torus
  klein_bottle: Klein bottle
  rotation_group: SO(3)
  box: Cube
  manifold=box manifold.dimension=3: 3-cube
  manifold=box manifold.dimension=4: 4-cube
  manifold=box manifold.dimension=5: 5-cube
  pca: PCA
  kernel_pca: Kernel PCA
  isomap: Isomap
  lle: LLE
  modified_lle: Modified LLE
  hessian_lle: Hessian LLE
  ltsa: LTSA
  laplacian_eigenmaps: Laplacian eigenmaps
  diffusion_maps: Diffusion maps
  metric_mds: Metric MDS
  tsne: t-SNE
  umap: UMAP
  phate: PHATE
  pacmap: PaCMAP
  ies: IES
  riemannian: Riemannian
  affine_geodesic_stress: Affine stress
  geodesic_stress: Stress
  trustworthiness: Trustworthiness
  coordinate_r2: Coordinate R²

"""Dense and sparse linear algebra: factorisations, eigensolvers and optimisers."""

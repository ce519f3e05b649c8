"""Sampling and geodesics on parametrised manifolds."""

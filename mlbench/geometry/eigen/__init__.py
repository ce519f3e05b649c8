"""The smallest eigenpairs of large sparse operators."""

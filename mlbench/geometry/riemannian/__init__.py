"""The Riemannian metric of an embedding, and refinement toward an isometry."""

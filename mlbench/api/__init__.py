"""The Python interface: single stages, studies and the scikit-learn estimator."""

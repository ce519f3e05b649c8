"""The results directory: its database, its arrays and the MLflow mirror."""

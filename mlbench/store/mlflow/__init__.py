"""The MLflow mirror: mlflow.db, or a tracking server."""

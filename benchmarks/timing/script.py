"""The study as a researcher would write it without mlbench: Hydra multirun, scikit-learn and MLflow.

It reads ready-made samples with their true distances from the working directory, so that both sides use the
same points. Sampling counts toward mlbench's time only.
"""

import os
from pathlib import Path

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1"}

import hydra
import mlflow
import numpy as np
from hydra.core.config_store import ConfigStore
from sklearn import decomposition, manifold

ConfigStore.instance().store("trial", {"manifold": "strip", "method": "pca", "k": 12, "seed": 0})
STORE = f"sqlite:///{Path.cwd()}/mlflow.db"


def build_estimator(method, k, dim):
    options = {"n_neighbors": k, "n_components": dim}
    if method == "pca":
        return decomposition.PCA(dim)
    if method == "isomap":
        return manifold.Isomap(**options)
    if method == "laplacian_eigenmaps":
        return manifold.SpectralEmbedding(**options, random_state=0)
    name = {"lle": "standard", "ltsa": "ltsa", "hessian_lle": "hessian"}[method]
    return manifold.LocallyLinearEmbedding(**options, method=name, random_state=0)


@hydra.main(config_name="trial", version_base="1.3")
def run_trial(config):
    data = np.load(f"{config.manifold}-{config.seed}.npz")
    mlflow.set_tracking_uri(STORE)
    with mlflow.start_run(experiment_id="0"):
        mlflow.log_params(dict(config))
        try:
            coordinates = build_estimator(config.method, config.k, int(data["dim"])).fit_transform(
                data["points"]
            )
        except ValueError as error:  # a singular factor; the sweep should go on
            mlflow.set_tag("error", str(error)[:200])
            return
        true_distances, embedded = (
            data["true"],
            np.linalg.norm(coordinates[data["i"]] - coordinates[data["j"]], axis=1),
        )
        scale = embedded @ true_distances / (embedded @ embedded)
        scores = {
            "geodesic_stress": np.linalg.norm(scale * embedded - true_distances)
            / np.linalg.norm(true_distances)
        }
        if config.method != "pca":
            scores["trustworthiness"] = manifold.trustworthiness(data["points"], coordinates, n_neighbors=12)
        mlflow.log_metrics(scores)


if __name__ == "__main__":
    mlflow.MlflowClient(STORE).search_experiments()  # the workers would race to create the database
    run_trial()

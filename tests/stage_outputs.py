import mlbench


def capture_stage_outputs(points, neighbors=None, kernel=None):
    """Return the graph and the affinity that an embedding receives, and the automatic choices."""
    captured = []

    @mlbench.embedding
    def spy(points, graph, affinity):
        captured.extend([graph, affinity])
        return points[:, :1]

    chosen = mlbench.embed(points, "spy", dim=1, neighbors=neighbors, kernel=kernel).chosen
    return *captured, chosen

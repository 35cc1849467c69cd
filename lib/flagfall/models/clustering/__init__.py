"""Ways to cluster. Each ends in a `Clustering`, which labels any row by its nearest prototype."""

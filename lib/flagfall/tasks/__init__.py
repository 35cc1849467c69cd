"""Clustering, classification, regression and transformation. Each owns its metrics and output columns."""

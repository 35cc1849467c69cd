"""Gradient-boosted trees, trained by XGBoost on a gang.

`estimator` turns the settings into a `plan`, each rank runs `training` on it, and the result is a `model`.
Importing `estimator` does not load XGBoost, which is slow to import: only training and predicting do.
"""

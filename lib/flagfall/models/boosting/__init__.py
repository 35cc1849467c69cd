"""Gradient-boosted trees, trained by XGBoost on a gang."""

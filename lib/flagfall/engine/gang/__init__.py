"""Gangs: the ranks of a torch or XGBoost training, which all run at once."""

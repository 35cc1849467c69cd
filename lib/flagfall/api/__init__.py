"""The Python verbs and estimators."""

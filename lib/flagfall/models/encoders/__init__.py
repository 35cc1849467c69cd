"""Columns that are learned from the target: encodings of categories, and scores of text."""

"""Parsing and terminal display."""

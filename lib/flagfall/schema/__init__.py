"""What each column means to a model: profiles, inference and categories."""

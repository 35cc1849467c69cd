"""Models that scikit-learn fits. They are kept as plain arrays, which no upgrade of it can make unreadable."""

"""What is settled on held-out rows after a fit: a decision threshold, and quantiles."""

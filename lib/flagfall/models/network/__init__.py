"""Neural networks, trained by torch DDP ranks on a gang."""

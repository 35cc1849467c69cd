"""From the names of inputs to an opened `Input`."""

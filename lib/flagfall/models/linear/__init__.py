"""Linear models, fitted from small sums that a pass gathers."""

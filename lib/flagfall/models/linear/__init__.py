"""Linear models, fitted from the small Gram matrices and sums that a pass gathers."""

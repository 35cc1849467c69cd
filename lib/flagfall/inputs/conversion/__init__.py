"""What each column holds, and the one conversion of any raw value to that."""

"""All that is particular to the trip records of New York's Taxi and Limousine Commission (TLC)."""

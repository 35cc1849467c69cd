"""Many files as one table, whose columns have one name and one type each."""

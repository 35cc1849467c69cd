"""The expression language of keep rules, derived columns and formulas."""

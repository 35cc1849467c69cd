"""The expression language of keep rules, derived columns and formulas.

`expression.Expression` is the entry point. `parser` turns text into the nodes of `tree`, and `evaluator`
walks those over a batch of rows, using `functions` and `comparisons`. Nothing is ever run as Python.
"""

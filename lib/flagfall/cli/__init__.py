"""The `flagfall` command. Each command calls a Python verb, and shows its result in the terminal."""

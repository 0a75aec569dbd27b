"""Finding the tool calls that a model wrote as text."""

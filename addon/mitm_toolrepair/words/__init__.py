"""What the words of a model, a user or a tool say is to happen. They count only where structure does not decide."""

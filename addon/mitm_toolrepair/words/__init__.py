"""What the words of a model, a user or a tool say is to happen, where structure does not."""

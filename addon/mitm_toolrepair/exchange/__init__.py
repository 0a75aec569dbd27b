"""One request of the agent, over all its attempts. It does no I/O and reads no clock."""

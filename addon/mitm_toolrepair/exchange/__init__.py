"""One request of the agent, over all its attempts. Bytes and the time go in, and actions come out."""

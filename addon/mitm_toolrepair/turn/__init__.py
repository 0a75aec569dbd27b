"""The policy for one reply: which calls the agent gets, and why. Nothing here knows a wire format."""

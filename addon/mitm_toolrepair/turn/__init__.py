"""The policy for one reply: which calls the agent gets, and why. It knows no format."""

"""Mends the requests that a provider refuses, and remembers what worked."""

"""Repairs broken LLM tool calls in flight."""

__version__ = "0.4.0"

"""The wire formats: where a reply keeps its text and calls, and how to write them."""

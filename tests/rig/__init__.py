"""What the tests and the scripts share: a scripted provider, a real proxy, and replies in each format."""

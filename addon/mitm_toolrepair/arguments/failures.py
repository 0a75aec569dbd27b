"""The two ways in which text can fail to be read."""


class Incomplete(Exception):
    """The text ends before it shows what this is."""


class Malformed(Exception):
    """No continuation of the text could make this readable."""

"""The things that words can say. Each language has a table of patterns for them."""

from enum import Enum, auto


class Cue(Enum):
    # In the model's words.
    ACTS = auto()  # A clause says what it is doing now.
    WILL = auto()  # A clause says what it will do, which need not be now.
    WORKS = auto()  # A clause says that it will do something, with a verb of work.
    LOOKS = auto()  # What it does changes nothing.
    IF = auto()  # A condition, which may be on the action or a part of it.
    DEFERS = auto()  # The action is put off.
    WAITS = auto()  # It wants the user's consent.
    ADDRESSES = auto()  # It asks something of the user.
    EXAMPLE = auto()  # The sentence is about an example, whatever its verb.
    WARNS = auto()  # The markup is not to be run.
    # In the user's.
    HALTS = auto()  # Nothing is to be done.
    FORBIDS = auto()  # Something is not to be done.
    MARKUP = auto()  # It is about tool calls as text.
    TASK = auto()  # It sets a task that needs tools.
    REPEATS = auto()  # It asks for one thing many times.
    # In a tool's result.
    DENIES = auto()  # The user stopped the call.

"""Tools, their schemas, and the repair of arguments that miss them."""

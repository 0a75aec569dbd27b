"""`toolrepair run`, and the parts of its launcher."""

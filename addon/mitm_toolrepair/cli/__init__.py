"""The `toolrepair` command."""

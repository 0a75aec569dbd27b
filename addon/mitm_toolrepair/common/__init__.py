"""Plain data and helpers that every level shares."""

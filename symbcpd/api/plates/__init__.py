"""Models with plates: their questions, and results that keep the members' labels."""

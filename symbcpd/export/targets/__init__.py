"""The files that each export target writes."""

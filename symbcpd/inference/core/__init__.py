"""What all inference engines share."""

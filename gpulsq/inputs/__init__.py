"""Everything that a caller passes, checked and made regular."""

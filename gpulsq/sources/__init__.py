"""Which rows make a problem."""

"""The public ways of fitting. Each only says which rows make a problem."""

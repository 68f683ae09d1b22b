"""Text and HTML tables of a fit."""

"""How features become the columns of a design matrix."""

"""A fit as another library's object."""

"""`fit` of Dask collections: a summary for each chunk, merged in a tree."""

"""The small, mergeable summaries of rows from which problems are solved."""

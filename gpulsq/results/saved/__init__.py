"""The stored formats, which docs/saving.md describes. Every later release must open them."""

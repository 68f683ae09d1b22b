"""The maths, written once on the array API. Every array has one leading axis over designs."""

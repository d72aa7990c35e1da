"""Helpers that know nothing of compilers: files, and units for people to read."""

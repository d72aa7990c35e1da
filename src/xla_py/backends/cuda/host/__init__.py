"""The host's side of a real GPU: its buffers, and loading and launching a program."""

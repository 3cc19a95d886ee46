"""Runs, measures and follows tasks from the command line."""

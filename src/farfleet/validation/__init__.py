"""`farfleet validate`: checks a repository without a GPU or a network."""

"""`farfleet validate`: what can be told about a repository with no GPU and no network."""

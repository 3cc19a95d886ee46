"""`farfleet init`: a new GitOps repository."""

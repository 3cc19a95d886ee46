"""`farfleet demand`: the services that a Kubernetes cluster's pods ask of a pool."""

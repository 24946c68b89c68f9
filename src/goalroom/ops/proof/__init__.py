"""Certificates and readiness: the parts that only their own operations load."""

"""Talks to an API server: credentials, connections, calls, and the Lease that guards a cycle's writes."""

"""Carries out a plan's binds and evictions, safely across crashes and changes of worker."""

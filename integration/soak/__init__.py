"""Concurrent clients against a fleet under faults, and a check of all that they saw."""

"""Snapshots and alerts, in the forms that people and scrapers read."""

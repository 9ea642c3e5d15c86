"""Replaying many stored threads with live models, and showing both sides."""

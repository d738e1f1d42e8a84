"""Passes that only remove work, whatever the sizes."""

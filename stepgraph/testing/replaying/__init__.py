"""Running a stored thread against a changed graph. Start reading at replay.py."""

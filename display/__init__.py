"""Wording and escaping that the command line and the app share."""

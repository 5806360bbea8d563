"""Uploads to the Hub, which can be repeated and resumed."""

"""Skipping the pages that will plainly score low, and finding out what that cost."""

"""Kept documents as litdata token chunks."""

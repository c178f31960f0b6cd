"""Recompute and explain what a fitted model claims."""

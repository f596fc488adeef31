"""Checking, slicing and encoding what callers pass in."""

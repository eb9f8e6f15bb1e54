"""Spillway's speed and memory use, each against a ceiling or a peer measured in the same run."""

"""Folders and archives, whose names give the labels."""

"""Turns checked samples into what a teacher trains on. Images, tables and texts each have a `Plan`."""

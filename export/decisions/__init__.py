"""Decisions: what turns a model's answers into events, written once for every language.

`rule` says what a rule is, and `table` lists them. `decider` runs one in Python, and `translation`
writes it out as C or Java.
"""

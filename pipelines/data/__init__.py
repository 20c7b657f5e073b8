"""From a path to encoded, split examples.

This module imports nothing, so that flags can be checked at once. The entry points are
`loading.load`, `loading.load_encoded` and `streaming.stream`.
"""

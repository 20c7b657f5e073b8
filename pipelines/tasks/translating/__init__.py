"""Tokens from tokens, by an encoder and a decoder."""

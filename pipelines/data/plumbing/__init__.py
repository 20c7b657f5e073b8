"""What every stage uses: size limits, the spelling of names, and reading text files."""

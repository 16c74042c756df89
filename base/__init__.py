"""What every package needs: errors, array types, seeds, sections of settings, and users' files."""

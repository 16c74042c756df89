"""What a run stores, and reading it back. docs/run-folder.md has the format."""

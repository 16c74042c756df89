"""The checks that every strategy passes, ours and yours."""

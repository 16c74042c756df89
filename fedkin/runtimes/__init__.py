"""Where a run happens. Each runtime takes prepared settings, and leaves a run folder or raises."""

"""What several methods are built from: averaging, fine-tuning, search and scoring."""

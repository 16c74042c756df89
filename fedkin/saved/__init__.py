"""Using a completed run: predicting, exporting a site's model, and joining a new site."""

"""What a site fits. A model is a description; its parameters are one flat vector."""

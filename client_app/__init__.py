"""The ClientApp: opens the sites that a node hosts, and runs the step that a request names."""

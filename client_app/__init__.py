"""The ClientApp: opens the sites that a node hosts, and answers through its one exit."""

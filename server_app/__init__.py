"""The ServerApp: settings in; roll call, column agreement and the fits; a run folder out."""

"""Did learning together help? Each method against `local`, on the same test rows."""

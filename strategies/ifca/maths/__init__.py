"""IFCA's arithmetic on the server: arrays in, arrays out."""

"""From quadratics to estimates and intervals: arrays in, arrays out."""

"""Every supervised method on the same federations of images."""

"""Pretrained models that turn text or images into features, each row once."""

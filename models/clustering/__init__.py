"""FMTC's model: a feature map, a linear map and centroids."""

"""What a pretrained encoder gains and costs, and where federating then no longer helps."""

"""The whole InfiniBand fabric, as one node of each subnet sees it."""

"""What several families of checks read."""

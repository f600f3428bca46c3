"""A model as one SQL query, so that a warehouse can give rows their segments."""

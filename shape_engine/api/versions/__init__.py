"""Version control and maintenance of stores."""

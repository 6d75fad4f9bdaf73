"""HTML reports and rendered images of results."""

"""Reading data as people hold it, once, at the public edge."""

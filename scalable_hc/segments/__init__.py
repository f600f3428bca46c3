"""What is said about segments: profiles, descriptions, quality, ids between runs, and checks."""

"""A textured mesh from depth maps, or from a user's file."""

"""What the format readers share: text fields, camera models and image records."""

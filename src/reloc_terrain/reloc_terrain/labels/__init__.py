"""Labels for the places that a located camera sees: visibility, layout in rows, and drawing."""

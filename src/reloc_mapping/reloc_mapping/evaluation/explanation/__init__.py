"""Images that show the evidence for a pose or a refusal."""

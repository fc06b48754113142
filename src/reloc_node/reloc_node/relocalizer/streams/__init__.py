"""Which of the cameras' images are located, which are located together, and which are saved."""

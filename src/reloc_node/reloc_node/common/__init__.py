"""What all nodes share: the main function, messages, TF and diagnostics."""

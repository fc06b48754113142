"""The subcommands of `reloc`. Each module has `add_arguments(parser)` and `run_subcommand(args)`."""

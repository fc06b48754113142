"""The files of `reloc label`: places in, labeled photos and videos out."""

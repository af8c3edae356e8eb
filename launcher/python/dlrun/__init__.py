"""The launcher is the native program `dlrun`. This package only lets Python start it."""

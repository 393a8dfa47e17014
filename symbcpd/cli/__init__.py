"""The command line: arguments in, text out, and no mathematics.

Start at `main`, whose table `COMMANDS` names the module of each command. That module's `configure` adds the
command's arguments and sets `run`, the function to call, and `writes`, the kind of file that -o names.
"""

"""The input state of one session: its tab, composer, completion menu and start screen."""

"""The draft kind that copies the workspace, for systems that cannot mount an overlay."""

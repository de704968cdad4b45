"""Live views: the guest process that runs a view's code, and the host side that drives it."""

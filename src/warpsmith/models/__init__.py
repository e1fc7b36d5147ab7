"""Models, each a set of plans on a device."""

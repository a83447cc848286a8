"""Where events and their deliveries are kept: one interface, and what implements it."""

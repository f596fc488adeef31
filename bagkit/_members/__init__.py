"""The kinds of member an ensemble can have, behind the interface in `base`."""

"""Results as printed in a terminal."""

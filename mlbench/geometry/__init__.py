"""Pure maths on arrays. Plugins, built in or not, may import any of it."""

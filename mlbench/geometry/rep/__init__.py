"""Tests for the Repeated Eigendirection Problem."""

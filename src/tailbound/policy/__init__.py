"""Networks, action spaces and the stored policy. Everything here runs on NumPy alone."""

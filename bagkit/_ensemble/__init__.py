"""What all six estimators share: fitting, combining, out-of-bag work and saved state."""

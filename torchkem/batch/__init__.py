"""What every batched call needs, whatever it computes: checks, broadcasting, coins and running in slices."""

"""What every batched call needs, whatever it computes: checks, broadcasting, coins, slices and replay."""

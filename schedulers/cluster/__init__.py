"""What all clusters share, and a thin back end for each."""
